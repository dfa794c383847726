// System V message queues.
// also: user
#include "test.h"

#include "sysv.h"

static struct message {
    long type;
    char text[64];
} got;

static int new_queue(void) { return MUST(msgget(IPC_PRIVATE, 0600)); }

static int put(int id, long type, const char *text, int flags) {
    struct message message = {.type = type};
    return msgsnd(id, &message, stpcpy(message.text, text) - message.text, flags);
}

static long get(int id, long type, size_t room, int flags) {
    memset(&got, 0, sizeof got);
    return msgrcv(id, &got, room, type, flags);
}

static const char *next(int id, long type, int flags) {
    return get(id, type, 63, flags) == -1 ? errno_name(errno) : got.text;
}

static struct msqid_ds status(int id) {
    struct msqid_ds status;
    MUST(msgctl(id, IPC_STAT, &status));
    return status;
}

static void resize(int id, size_t bytes) {
    struct msqid_ds new = status(id);
    new.msg_qbytes = bytes;
    MUST(msgctl(id, IPC_SET, &new));
}

#define BLOCKED(...) \
    ({ \
        pid_t blocked = SPAWN(__VA_ARGS__); \
        await_state(blocked, blocked, 'S'); \
        blocked; \
    })

SYSV_CASE(keys_and_bad_arguments) {
    key_t key = fresh_key();
    FAILS(msgget(key, 0600), ENOENT);
    int id = OK(msgget(key, IPC_CREAT | IPC_EXCL | 0600));
    FAILS(msgget(key, IPC_CREAT | IPC_EXCL), EEXIST);
    EXPECT(msgget(key, 0), id);
    FAILS(put(id, 0, "", 0), EINVAL);
    FAILS(put(-1, 1, "", 0), EINVAL);
    FAILS(msgsnd(id, BAD, 1, 0), EFAULT);
    FAILS(syscall(SYS_msgsnd, id, &(long){1}, 1L << 40, 0), EINVAL);
    FAILS(syscall(SYS_msgrcv, id, &got, -1L, 0L, IPC_NOWAIT), EINVAL);
    OK(put(id, 1, "lost", 0));
    FAILS(msgrcv(id, BAD, 10, 0, 0), EFAULT);
    EXPECT(status(id).msg_qnum, 0);
    FAILS(msgctl(id, 99, NULL), EINVAL);
    OK(msgctl(id, IPC_RMID, NULL));
    FAILS(put(id, 1, "", 0), EINVAL);
}

SYSV_CASE(types_choose_the_message) {
    int id = new_queue();
    for (const char *const *text = (const char *[]){"3a", "2a", "1a", "3b", "1b", "5a", NULL}; *text; text++)
        MUST(put(id, **text - '0', *text, 0));
    EXPECT_STR(next(id, 4, IPC_NOWAIT), "ENOMSG");
    EXPECT_STR(next(id, -3, 0), "1a");
    EXPECT(got.type, 1);
    EXPECT_STR(next(id, 3, MSG_EXCEPT), "2a");
    EXPECT_STR(next(id, LONG_MIN, 0), "1b");
    EXPECT_STR(next(id, -2, IPC_NOWAIT), "ENOMSG");
    EXPECT_STR(next(id, 5, 0), "5a");
    EXPECT_STR(next(id, 0, 0), "3a");
    EXPECT_STR(next(id, 3, 0), "3b");
}

SYSV_CASE(a_short_buffer) {
    int id = new_queue();
    MUST(put(id, 1, "abcdef", 0));
    FAILS(get(id, 0, 5, 0), E2BIG);
    EXPECT(get(id, 0, 3, MSG_NOERROR), 3);
    EXPECT_STR(got.text, "abc");
    EXPECT(status(id).msg_cbytes, 0);
}

SYSV_CASE(copying_leaves_the_message) {
    int id = new_queue();
    MUST(put(id, 7, "first", 0));
    MUST(put(id, 1, "second", 0));
    // Linux can be built without it.
    if (get(id, 1, 63, MSG_COPY | IPC_NOWAIT) != -1 || errno != ENOSYS) {
        REQUIRE(!strcmp(got.text, "second"));
        REQUIRE(!strcmp(next(id, 2, MSG_COPY | IPC_NOWAIT), "ENOMSG"));
        REQUIRE(get(id, 0, 2, MSG_COPY | IPC_NOWAIT) == -1 && errno == E2BIG);
    }
    FAILS(get(id, 0, 63, MSG_COPY), EINVAL);
    FAILS(get(id, 0, 63, MSG_COPY | MSG_EXCEPT | IPC_NOWAIT), EINVAL);
    EXPECT(status(id).msg_qnum, 2);
}

SYSV_CASE(a_message_goes_to_the_first_receiver_that_can_take_it) {
    int id = new_queue();
    pid_t other = BLOCKED(REQUIRE(!strcmp(next(id, 2, 0), "two")));
    pid_t small = BLOCKED(REQUIRE(get(id, 0, 1, 0) == -1 && errno == E2BIG));
    pid_t first = BLOCKED(REQUIRE(!strcmp(next(id, 0, 0), "one")));
    pid_t second = BLOCKED(REQUIRE(!strcmp(next(id, 0, 0), "EIDRM")));
    OK(put(id, 1, "one", 0));
    CHECK(status(id).msg_qnum == 0 && status(id).msg_lrpid == first);
    OK(put(id, 2, "two", 0));
    EXITS(other, 0);
    EXITS(small, 0);
    EXITS(first, 0);
    OK(msgctl(id, IPC_RMID, NULL));
    EXITS(second, 0);
}

SYSV_CASE(senders_wait_for_room) {
    int id = new_queue();
    resize(id, 2);
    FAILS(put(id, 1, "abc", IPC_NOWAIT), EAGAIN);
    OK(put(id, 1, "", 0));
    OK(put(id, 1, "", 0));
    FAILS(put(id, 1, "", IPC_NOWAIT), EAGAIN);
    pid_t sender = BLOCKED(MUST(put(id, 2, "ab", 0)));
    EXPECT(get(id, 1, 0, 0), 0);
    EXITS(sender, 0);
    sender = BLOCKED(MUST(put(id, 3, "cd", 0)));
    resize(id, 4);
    EXITS(sender, 0);
    sender = BLOCKED(REQUIRE(put(id, 3, "e", 0) == -1 && errno == EIDRM));
    OK(msgctl(id, IPC_RMID, NULL));
    EXITS(sender, 0);
}

SYSV_CASE(a_handler_interrupts_but_a_stop_does_not) {
    int id = new_queue();
    on_signal(SIGUSR1, ignore, SA_RESTART);
    pid_t child = BLOCKED(EXPECT_STR(next(id, 0, 0), "EINTR"));
    MUST(kill(child, SIGUSR1));
    EXITS(child, 0);
    child = BLOCKED(EXPECT_STR(next(id, 0, 0), "late"));
    MUST(kill(child, SIGSTOP));
    MUST(waitpid(child, NULL, WUNTRACED));
    MUST(put(id, 1, "late", 0));
    MUST(kill(child, SIGCONT));
    EXITS(child, 0);
    resize(id, 0);
    child = BLOCKED(FAILS(put(id, 1, "a", 0), EINTR));
    MUST(kill(child, SIGUSR1));
    EXITS(child, 0);
}

SYSV_CASE(modes) {
    become_ordinary();
    int id = new_queue();
    struct msqid_ds new = status(id);
    new.msg_qbytes++;
    FAILS(msgctl(id, IPC_SET, &new), EPERM);
    pid_t receiver = BLOCKED(EXPECT_STR(next(id, 0, 0), "EACCES"));
    new.msg_qbytes--;
    new.msg_perm.mode = 0;
    MUST(msgctl(id, IPC_SET, &new));
    EXITS(receiver, 0);
    FAILS(put(id, 1, "", 0), EACCES);
    EXPECT(msgctl(id % 32768, MSG_STAT_ANY, &new), id);
}

SYSV_CASE(listings) {
    int id = new_queue(), index = id % 32768;
    MUST(put(id, 1, "abc", 0));
    MUST(put(id, 1, "de", 0));
    struct msginfo info;
    struct msqid_ds now;
    EXPECT(msgctl(index, MSG_STAT, &now), id);
    CHECK(now.msg_qnum == 2 && now.msg_cbytes == 5 && is_recent(now.msg_stime) && now.msg_rtime == 0);
    CHECK(msgctl(0, IPC_INFO, (void *)&info) >= index && (size_t)info.msgmnb == now.msg_qbytes);
    say("%d %d %d %d %d", info.msgpool, info.msgmap, info.msgssz, info.msgtql, info.msgseg);
    EXPECT(atoi(read_file("/proc/sys/kernel/msgmax")), info.msgmax);
    CHECK(msgctl(0, MSG_INFO, (void *)&info) >= index && info.msgpool >= 1 && info.msgmap >= 2 && info.msgtql >= 5);
    say("%s", listed("/proc/sysvipc/msg", -1));
    char text[256];
    snprintf(text, sizeof text, "%10d %10d   600  %10d %10d %5d %5d %5d %5d %5d %5d %10ld %10d %10ld\n", 0, id, 5, 2,
             getpid(), 0, geteuid(), getegid(), geteuid(), getegid(), now.msg_stime, 0, now.msg_ctime);
    EXPECT_STR(listed("/proc/sysvipc/msg", id), text);
}
