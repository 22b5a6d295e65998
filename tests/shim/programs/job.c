/* A job that knows nothing of the shim. It takes a command a line, and answers each with a line.
 * It opens verbs as NCCL does or, with -DLINKED, is linked to it.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "fake.h"

#define VERBS(X)                                                                  \
    X(struct context *, ibv_open_device, const char *)                            \
    X(int, ibv_close_device, struct context *)                                    \
    X(void *, ibv_alloc_pd, struct context *)                                     \
    X(struct qp *, ibv_create_qp, struct context *, int, uint32_t)                \
    X(int, ibv_modify_qp, struct qp *, struct qp_attr *, int)                     \
    X(int, ibv_query_qp, struct qp *, struct qp_attr *, int, struct qp_init_attr *) \
    X(int, ibv_destroy_qp, struct qp *)                                           \
    X(int, ibv_get_async_event, struct context *, struct async_event *)           \
    X(void, fake_raise, struct context *, int)
#ifdef LINKED
#define DECLARE(result, name, ...) result name(__VA_ARGS__);
extern struct knobs fake_knobs;
#else
#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
#endif
VERBS(DECLARE)

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), abort()))

enum { MAX_QPS = 4096, RACERS = 3 };

static void *library;
static struct knobs *knobs;
static char driver[32];
static struct context *device;
static struct qp *qps[MAX_QPS];

static void load(void)
{
#ifdef LINKED
    knobs = &fake_knobs;
#else
    const char *path = getenv("NCCL_IBVERBS_LIB");

    CHECK(library = dlopen(path ? path : "libibverbs.so", RTLD_NOW));
#define LOAD(result, name, ...) CHECK(name = dlvsym(library, #name, "IBVERBS_1.1"));
    VERBS(LOAD)
    CHECK(dlvsym(library, "_ibv_query_gid_ex", "IBVERBS_1.11"));
    CHECK(knobs = dlsym(library, "fake_knobs"));
#endif
}

static int set_state(struct qp *qp, int state)
{
    return ibv_modify_qp(qp, &(struct qp_attr){.qp_state = state}, QP_STATE);
}

/* QP n is connected to QP `peer` of 127.0.0.2 or fd00::2. */
static struct qp *connect_qp(struct context *context, int n, int peer, int label, int gid, int type,
                             int state)
{
    struct qp *qp = ibv_create_qp(context, type, n);
    struct qp_attr whole = {.qp_state = QPS_RTR, .dest_qp_num = peer, .ah_attr.is_global = 1};
    struct gid ipv6 = {{0xFD, [15] = 2}}, ipv4 = {{[10] = 0xFF, 0xFF, 127, 0, 0, 2}};
    size_t size = __builtin_offsetof(struct qp_attr, rate_limit); /* NCCL's is this short */

    whole.ah_attr.port_num = 1;
    whole.ah_attr.grh = (__typeof__(whole.ah_attr.grh)){gid == GID_IPV6 ? ipv6 : ipv4, label, gid, 64, 0};
    void *attr = memcpy(malloc(size), &whole, size);
    errno = 0;
    CHECK(ibv_modify_qp(qp, attr, QP_STATE | QP_AV | QP_DEST_QPN) == 0);
    CHECK((errno == 0 || GET(knobs->refuses_labels)) && memcmp(attr, &whole, size) == 0);
    free(attr);
    CHECK(state == QPS_RTR || set_state(qp, state) == 0);
    return qp;
}

static struct qp_attr query(struct qp *qp)
{
    struct qp_attr attr;

    CHECK(ibv_query_qp(qp, &attr, QP_STATE, &(struct qp_init_attr){0}) == 0);
    return attr;
}

static void await_move(int begun_before)
{
    while (GET(knobs->moves_begun) == begun_before)
        usleep(50);
}

/* Ends a QP in each of the ways there are. */
static void end_qp(struct context *context, struct qp *qp, int way)
{
    if (way % 5 == 1 || way % 5 == 2)
        CHECK(set_state(qp, way % 5 == 1 ? QPS_RESET : QPS_ERR) == 0);
    if (way % 5 == 3)
        CHECK(query(qp).qp_state == QPS_RTS);
    CHECK(way % 5 == 4 || ibv_destroy_qp(qp) == 0);
    CHECK(ibv_close_device(context) == 0);
    if (way % 5 == 4)
        free(qp);
}

/* Always in the middle of a move. The agent must move every QP that registers. */
static void ambush(int rounds)
{
    for (int round = 0; round < rounds; round++) {
        struct context *context = ibv_open_device(driver);
        int begun = GET(knobs->moves_begun);
        struct qp *qp = connect_qp(context, 1, 1000 + round, 0, GID_IPV4, QPT_RC, QPS_RTS);

        await_move(begun);
        end_qp(context, qp, round);
    }
}

/* At any moment, from several threads, and with the same keys again and again. */
static void *race(void *argument)
{
    int *rounds_and_peer = argument;

    for (int round = 0; round < rounds_and_peer[0]; round++) {
        struct context *context = ibv_open_device(driver);
        struct qp *qp = connect_qp(context, 1, rounds_and_peer[1], 0, GID_IPV4, QPT_RC, QPS_RTS);

        usleep(round * 37 % 700);
        end_qp(context, qp, round);
    }
    return NULL;
}

static void race_in_threads(int rounds)
{
    pthread_t threads[RACERS];
    int arguments[RACERS][2];

    for (int i = 0; i < RACERS; i++) {
        arguments[i][0] = rounds, arguments[i][1] = 2000 + i;
        CHECK(pthread_create(&threads[i], NULL, race, arguments[i]) == 0);
    }
    for (int i = 0; i < RACERS; i++)
        pthread_join(threads[i], NULL);
}

static int count_entries(const char *path, const char *link_start)
{
    DIR *folder = opendir(path);
    int count = 0;

    for (struct dirent *entry; (entry = readdir(folder));) {
        char target[64] = "";

        if (link_start && readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) < 0)
            continue;
        count += link_start ? !strncmp(target, link_start, strlen(link_start)) : entry->d_name[0] != '.';
    }
    closedir(folder);
    return count;
}

static void *await_event(void *event)
{
    CHECK(ibv_get_async_event(device, event) == 0);
    return NULL;
}

static void serve(void);

/* The child takes commands until "exit", and then the parent gives its status. */
static int fork_and_wait(void)
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        printf("%d\n", count_entries("/proc/self/fd", "socket:"));
        serve();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static long obey(const char *verb, const char *rest)
{
    static pthread_t waiter;
    static struct async_event event;
    int n[6] = {0};
    sigset_t signals;

    sscanf(rest, "%d %d %d %d %d %d", &n[0], &n[1], &n[2], &n[3], &n[4], &n[5]);
#define ON(name) if (!strcmp(verb, name))
    ON("open") return sscanf(rest, "%31s", driver), !ibv_alloc_pd(device = ibv_open_device(driver));
    ON("close") return ibv_close_device(device);
    ON("connect") return !(qps[n[0]] = connect_qp(device, n[0], n[1], n[2], n[3], n[4], n[5]));
    ON("connect_many") {
        for (int i = n[0]; i < n[1]; i++)
            qps[i] = connect_qp(device, i, i, 0, GID_IPV4, QPT_RC, QPS_RTS);
        return 0;
    }
    ON("destroy_many") {
        for (int i = n[0]; i < n[1]; i++)
            CHECK(ibv_destroy_qp(qps[i]) == 0);
        return 0;
    }
    ON("destroy") return ibv_destroy_qp(qps[n[0]]);
    ON("set_state") return set_state(qps[n[0]], n[1]);
    ON("state") return query(qps[n[0]]).qp_state;
    ON("port") return query(qps[n[0]]).qkey;
    ON("label") return query(qps[n[0]]).ah_attr.grh.flow_label;
    ON("doorbells") return lseek(device->cmd_fd, 0, SEEK_CUR) / (long)sizeof(struct post_send_command);
    ON("vendor_result") return SET(knobs->vendor_result, n[0]), 0;
    ON("move_us") return SET(knobs->move_us, n[0]), 0;
    ON("draining_polls") return SET(knobs->draining_polls, n[0]), 0;
    ON("refuses_labels") return SET(knobs->refuses_labels, n[0]), 0;
    ON("moves_begun") return GET(knobs->moves_begun);
    ON("await_move") return await_move(n[0]), 0;
    ON("ambush") return ambush(n[0]), 0;
    ON("race") return race_in_threads(n[0]), 0;
    ON("fork") return fork_and_wait();
    ON("dlclose") return dlclose(library);
    ON("threads") return count_entries("/proc/self/task", NULL);
    ON("events_asked") return GET(knobs->events_asked);
    ON("events_acked") return GET(knobs->events_acked);
    ON("take_event") return await_event(&event), event.event_type;
    ON("start_waiter") return pthread_create(&waiter, NULL, await_event, &event);
    ON("end_waiter") {
        fake_raise(device, EVENT_PORT_ACTIVE);
        pthread_join(waiter, NULL);
        return event.event_type;
    }
    ON("end_main_thread") pthread_exit(NULL);
    ON("signal") { /* fatal if any thread will take it */
        sigemptyset(&signals);
        sigaddset(&signals, SIGUSR1);
        pthread_sigmask(SIG_BLOCK, &signals, NULL);
        kill(getpid(), SIGUSR1);
        return sigwaitinfo(&signals, NULL);
    }
    abort();
}

static void serve(void)
{
    char line[128], verb[32];
    int length;

    while (fgets(line, sizeof line, stdin) && sscanf(line, "%31s%n", verb, &length) == 1 &&
           strcmp(verb, "exit"))
        printf("%ld\n", obey(verb, line + length));
}

int main(void)
{
    setvbuf(stdin, NULL, _IONBF, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    load();
    serve();
    return 0;
}
