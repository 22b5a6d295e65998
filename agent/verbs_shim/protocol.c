#include "protocol.h"

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "advice.h"
#include "drain.h"
#include "json.h"
#include "labels.h"
#include "registry.h"
#include "support.h"

enum {
    /* By then the agent has given the move up, and may since have been frozen. */
    STALE_AFTER_MS = 1000,
    LONGEST_LEASE_MS = 60000,
    /* 128 characters of UTF-8. */
    MAX_JOB_BYTES = 512,
    LAST_QP = 0xFFFFFF,
};

static const uint8_t IPV4_PREFIX[12] = {[10] = 0xFF, 0xFF};
static char job[2 * MAX_JOB_BYTES + 1];

/* `room` is twice the text's length and one. Control characters are left for the agent to refuse. */
static void escape(const char *text, char *escaped, size_t room)
{
    size_t length = 0;

    for (; *text && length + 2 < room; text++) {
        if (*text == '"' || *text == '\\')
            escaped[length++] = '\\';
        escaped[length++] = *text;
    }
    escaped[length] = '\0';
}

void protocol_configure(void)
{
    const char *label = getenv("HOPSTEER_JOB");

    if (!label || !*label)
        label = getenv("SLURM_JOB_ID");
    escape(label && strlen(label) <= MAX_JOB_BYTES ? label : "", job, sizeof job);
}

static const char *address_text(const struct gid *gid, char text[INET6_ADDRSTRLEN])
{
    bool is_ipv4 = !memcmp(gid->raw, IPV4_PREFIX, sizeof IPV4_PREFIX);

    return inet_ntop(is_ipv4 ? AF_INET : AF_INET6, gid->raw + (is_ipv4 ? 12 : 0), text, INET6_ADDRSTRLEN);
}

static bool read_address(const char *message, const char *name, struct gid *gid)
{
    char text[INET6_ADDRSTRLEN];

    memcpy(gid->raw, IPV4_PREFIX, sizeof IPV4_PREFIX);
    return json_text(message, name, text, sizeof text) &&
           (inet_pton(AF_INET, text, gid->raw + 12) == 1 || inet_pton(AF_INET6, text, gid->raw) == 1);
}

static bool read_key(const char *message, struct qp_key *key)
{
    uint64_t dest_qp = 0;
    bool is_whole = read_address(message, "src", &key->src) && read_address(message, "dst", &key->dst) &&
                    json_number(message, "dest_qp", LAST_QP, &dest_qp);

    key->dest_qp = (uint32_t)dest_qp;
    return is_whole;
}

/* `format` gives the fields that follow the QP's, and the closing brace. */
__attribute__((format(printf, 4, 5)))
static void write_about(struct session *session, const char *type, const struct qp_key *key,
                        const char *format, ...)
{
    char src[INET6_ADDRSTRLEN], dst[INET6_ADDRSTRLEN];
    va_list arguments;
    size_t length = (size_t)snprintf(session->out, sizeof session->out,
                                     "{\"type\":\"%s\",\"src\":\"%s\",\"dst\":\"%s\",\"dest_qp\":%u", type,
                                     address_text(&key->src, src), address_text(&key->dst, dst),
                                     key->dest_qp);

    va_start(arguments, format);
    vsnprintf(session->out + length, sizeof session->out - length, format, arguments);
    va_end(arguments);
}

static void say_about(const struct qp_key *key, const char *what)
{
    char src[INET6_ADDRSTRLEN], dst[INET6_ADDRSTRLEN];

    say("%s -> %s QP %u: %s", address_text(&key->src, src), address_text(&key->dst, dst), key->dest_qp, what);
}

static void write_hello(struct session *session, const char *label)
{
    snprintf(session->out, sizeof session->out, "{\"type\":\"hello\",\"version\":1,\"verbs\":true%s%s%s}",
             *label ? ",\"job\":\"" : "", label, *label ? "\"" : "");
}

/* As a JSON value. */
static const char *error_name(int error)
{
#define NAME(code) case code: return "\"" #code "\""
    switch (error) {
    case 0: return "null";
    NAME(EACCES); NAME(EAGAIN); NAME(EBUSY); NAME(EINVAL); NAME(ENODEV); NAME(ENOENT); NAME(ENOMEM);
    NAME(ENOSYS); NAME(EOPNOTSUPP); NAME(EPERM); NAME(EREMOTEIO); NAME(ETIMEDOUT);
    /* The kernel's answer to a driver method that it lacks. */
    case EPROTONOSUPPORT: return "\"EOPNOTSUPP\"";
    default: return "\"EIO\"";
    }
#undef NAME
}

static int move(const struct qp_key *key, uint16_t udp_sport)
{
    struct connected_qp qp;
    int error = registry_begin_move(key, &qp);

    if (error)
        return error;
    errno = 0;
    error = qp.provider->drains ? drain_and_relabel(&qp, udp_sport) : qp.provider->set_port(qp.qp, udp_sport);
    /* Broadcom's library gives some errors negated, and -1 may stand for errno. */
    if (error < 0)
        error = error == -1 && errno ? errno : (int)-(unsigned)error;
    if (!error)
        qp.udp_sport = udp_sport;
    registry_end_move(&qp);
    return error;
}

static void on_set_port(struct session *session, const char *message, const struct qp_key *key,
                        int64_t age_ms)
{
    uint64_t id, port = 0;
    char outcome[64];
    int error;

    if (!json_number(message, "id", UINT64_MAX, &id))
        return;
    if (!json_number(message, "udp_sport", LAST_PORT, &port) || port < FIRST_PORT)
        error = EINVAL; /* mlx5's library does not check */
    else
        error = age_ms > STALE_AFTER_MS ? ETIMEDOUT : move(key, (uint16_t)port);
    write_about(session, "ack", key, ",\"id\":%" PRIu64 ",\"error\":%s}", id, error_name(error));
    snprintf(outcome, sizeof outcome, "move to port %" PRIu64 ": %s", port,
             error ? error_name(error) : "applied");
    say_about(key, outcome);
}

static void on_labels(const char *message)
{
    struct gid src, dst;
    uint32_t labels[MAX_LABELS];
    size_t count;

    if (read_address(message, "src", &src) && read_address(message, "dst", &dst) &&
        json_numbers(message, "flow_labels", LAST_LABEL, labels, MAX_LABELS, &count))
        advice_set(&src, &dst, labels, count);
}

static void on_error(struct session *session, const char *message)
{
    char reason[300] = "";
    struct qp_key key;

    json_text(message, "message", reason, sizeof reason);
    if (read_key(message, &key)) {
        registry_note_answer(&key, false);
        say_about(&key, reason);
        return;
    }
    say("the agent says: %s", reason);
    /* A label that the agent will not take must not cost the job its steering. */
    if (session->stage == GREETING && *job) {
        session->stage = GREETING_UNLABELLED;
        write_hello(session, "");
    }
}

void session_begin(struct session *session)
{
    session->stage = GREETING;
    write_hello(session, job);
}

void session_receive(struct session *session, const char *message, int64_t age_ms)
{
    char type[32] = "";
    struct qp_key key;
    uint64_t for_ms;

    json_text(message, "type", type, sizeof type);
    if (!strcmp(type, "hello")) {
        session->stage = json_is_true(message, "verbs") ? OPEN : UNSUPPORTED;
        say(session->stage == OPEN ? "connected to the agent" : "this agent is too old to steer verbs QPs");
    } else if (!strcmp(type, "error")) {
        on_error(session, message);
    } else if (!strcmp(type, "labels")) {
        on_labels(message);
    } else if (!strcmp(type, "labels_valid") && json_number(message, "for_ms", LONGEST_LEASE_MS, &for_ms)) {
        advice_renew((int64_t)for_ms - age_ms);
    } else if (!strcmp(type, "registered") && read_key(message, &key)) {
        registry_note_answer(&key, true);
        say_about(&key, "registered");
    } else if (!strcmp(type, "set_port") && read_key(message, &key)) {
        on_set_port(session, message, &key, age_ms);
    }
}

void session_take_news(struct session *session)
{
    struct connected_qp qp;
    char device[2 * sizeof qp.device + 1];
    enum news news = session->stage == OPEN ? registry_take_news(&qp) : NO_NEWS;

    if (news == NEWS_UNREGISTER) {
        write_about(session, "unregister", &qp.key, "}");
    } else if (news == NEWS_REGISTER) {
        const char *mover = qp.provider->mover, *quote = mover ? "\"" : "";

        escape(qp.device, device, sizeof device);
        write_about(session, "register_verbs", &qp.key,
                    ",\"udp_sport\":%u,\"device\":\"%s\",\"local_qp\":%u,\"mover\":%s%s%s}", qp.udp_sport,
                    device, qp.local_qp, quote, mover ? mover : "null", quote);
    }
}

void session_end(struct session *session)
{
    session->out[0] = '\0';
    advice_clear();
    registry_note_agent_gone();
}
