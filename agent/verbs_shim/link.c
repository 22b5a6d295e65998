#include "link.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

#include "advice.h"
#include "protocol.h"
#include "registry.h"
#include "support.h"
#include "turns.h"

enum { FIRST_REDIAL_MS = 50, CHORES_EVERY_MS = 1000 };

/* Both are opened and closed under state_lock, so that a child of fork knows what it has inherited. */
static int agent_fd = -1, wake_fd = -1;
static atomic_bool is_started;
static struct sockaddr_un agent_address = {.sun_family = AF_UNIX};

static void hang_up(void)
{
    pthread_mutex_lock(&state_lock);
    close(agent_fd);
    agent_fd = -1;
    pthread_mutex_unlock(&state_lock);
}

/* Returns 0 or an errno. */
static int dial(void)
{
    pthread_mutex_lock(&state_lock);
    agent_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    int error = errno;
    pthread_mutex_unlock(&state_lock);
    if (agent_fd < 0)
        return error;
    setsockopt(agent_fd, SOL_SOCKET, SO_TIMESTAMP, &(int){1}, sizeof(int));
    if (connect(agent_fd, (struct sockaddr *)&agent_address, sizeof agent_address) == 0)
        return 0;
    error = errno;
    hang_up();
    return error;
}

static int64_t age_ms_of(struct msghdr *message)
{
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    struct timeval sent, now;

    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SO_TIMESTAMP)
        return 0;
    memcpy(&sent, CMSG_DATA(header), sizeof sent);
    gettimeofday(&now, NULL);
    int64_t age_ms = (int64_t)(now.tv_sec - sent.tv_sec) * 1000 + (now.tv_usec - sent.tv_usec) / 1000;
    return age_ms > 0 ? age_ms : 0;
}

/* These two return 1 for progress, 0 if they would have to wait, and -1 once the agent has gone. */
static int send_one(struct session *session)
{
    if (send(agent_fd, session->out, strlen(session->out), MSG_NOSIGNAL) < 0)
        return errno == EAGAIN ? 0 : -1;
    session->out[0] = '\0';
    return 1;
}

static int receive_one(struct session *session)
{
    char text[MAX_MESSAGE_BYTES + 1];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct timeval))];
    struct msghdr message = {
        .msg_iov = &(struct iovec){text, MAX_MESSAGE_BYTES},
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = sizeof control,
    };
    ssize_t length = recvmsg(agent_fd, &message, MSG_CMSG_CLOEXEC);

    if (length <= 0)
        return length < 0 && errno == EAGAIN ? 0 : -1;
    text[length] = '\0';
    if (!(message.msg_flags & MSG_TRUNC))
        session_receive(session, text, age_ms_of(&message));
    return 1;
}

/* Nothing is read while a message waits to go, so a stalled agent costs no memory. */
static int step(struct session *session)
{
    if (session->out[0])
        return send_one(session);
    int progress = receive_one(session);
    if (progress >= 0 && !session->out[0])
        session_take_news(session);
    return progress ? progress : session->out[0] != '\0';
}

static void await(const struct session *session, int64_t for_ms)
{
    struct pollfd waits[] = {{wake_fd, POLLIN, 0}, {agent_fd, session->out[0] ? POLLOUT : POLLIN, 0}};
    eventfd_t count;

    if (for_ms <= 0 || poll(waits, 2, (int)for_ms) <= 0)
        return;
    if (waits[0].revents && eventfd_read(wake_fd, &count) < 0)
        poll(NULL, 0, (int)for_ms); /* the job has closed it, which must not make this spin */
}

/* After pthread_exit in main, a process ends with its last thread, so this one must not linger. */
static bool is_last_thread(void)
{
    char status[4096];
    int fd = open("/proc/self/status", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return false;
    ssize_t length = read(fd, status, sizeof status - 1);
    close(fd);
    status[length > 0 ? length : 0] = '\0';
    return strstr(status, "\nState:\tZ") && strstr(status, "\nThreads:\t2\n");
}

static void *serve(void *unused)
{
    struct session session = {0};
    int64_t dial_at_ms = 0, redial_ms = FIRST_REDIAL_MS, chores_at_ms = now_ms() + CHORES_EVERY_MS;
    int last_error = 0;

    prctl(PR_SET_NAME, "hopsteer-shim");
    for (;;) {
        int64_t now = now_ms();

        if (now >= chores_at_ms) {
            if (is_last_thread())
                return unused;
            registry_retry_refused();
            chores_at_ms = now + CHORES_EVERY_MS;
            if (agent_fd >= 0 && session.stage == OPEN)
                redial_ms = FIRST_REDIAL_MS;
        }
        if (agent_fd < 0 && now >= dial_at_ms) {
            int error = dial();

            if (!error)
                session_begin(&session);
            else if (error != last_error)
                say("no agent at %s (%s); still trying", agent_address.sun_path, strerror(error));
            last_error = error;
            dial_at_ms = now + redial_ms;
            redial_ms = 2 * redial_ms < CHORES_EVERY_MS ? 2 * redial_ms : CHORES_EVERY_MS;
        }
        int progress = agent_fd < 0 ? 0 : step(&session);
        if (progress < 0) {
            hang_up();
            session_end(&session);
            say("the agent has gone");
        } else if (progress == 0) {
            await(&session, (agent_fd < 0 && dial_at_ms < chores_at_ms ? dial_at_ms : chores_at_ms) - now);
        }
    }
}

static bool configure(void)
{
    const char *folder = getenv("HOPSTEER_RUN_DIR");
    int length = snprintf(agent_address.sun_path, sizeof agent_address.sun_path, "%s/actuator.sock",
                          folder && *folder ? folder : "/run/hopsteer");

    log_configure();
    protocol_configure();
    return length > 0 && (size_t)length < sizeof agent_address.sun_path;
}

static bool start_thread(void)
{
    sigset_t all, before;
    pthread_t thread;

    pthread_mutex_lock(&state_lock);
    bool can_wake = (wake_fd = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) >= 0;
    pthread_mutex_unlock(&state_lock);
    /* The thread inherits the mask, so no signal of the job's is ever delivered to it. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool is_running = can_wake && pthread_create(&thread, NULL, serve, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (is_running)
        pthread_detach(thread);
    return is_running;
}

void link_start(void)
{
    if (atomic_exchange(&is_started, true))
        return;
    if (!configure())
        say("HOPSTEER_RUN_DIR is too long for a socket's path, so no QP will be steered");
    else if (!start_thread())
        say("cannot start a thread, so no QP will be steered");
}

void link_wake(void)
{
    pthread_mutex_lock(&state_lock);
    if (wake_fd >= 0)
        eventfd_write(wake_fd, 1);
    pthread_mutex_unlock(&state_lock);
}

static void before_fork(void)
{
    pthread_mutex_lock(&state_lock);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&state_lock);
}

/* The QPs and the connection stay the parent's. A child that uses verbs starts afresh. */
static void after_fork_in_child(void)
{
    if (agent_fd >= 0)
        close(agent_fd);
    if (wake_fd >= 0)
        close(wake_fd);
    agent_fd = wake_fd = -1;
    is_started = false;
    turns_reset_in_child();
    registry_reset_in_child();
    advice_reset_in_child();
    pthread_mutex_unlock(&state_lock);
}

__attribute__((constructor)) static void on_load(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

/* Only at exit: the library is linked so that dlclose leaves it loaded. */
__attribute__((destructor)) static void on_unload(void)
{
    if (is_started)
        turns_close();
}
