/* A provider library. CALL names its vendor's call, if it has one. */
int fake_set_port(void *qp, unsigned short udp_sport);

int driver_post_send(void *qp)
{
    return fake_set_port(qp, 0); /* never called, but it makes this library need verbs */
}

#ifdef CALL
int CALL(void *qp, unsigned short udp_sport)
{
    return fake_set_port(qp, udp_sport);
}
#endif
