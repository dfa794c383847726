// How threads start and end, and what they leave behind.
// also: static
#include "test.h"
#include <linux/futex.h>

static __thread int own = 1;

static void *check_identity(void *leader) {
    CHECK(getpid() == *(pid_t *)leader && gettid() != getpid());
    EXPECT(own, 1);
    own = 3;
    CHECK(is_blocked(SIGUSR1));
    UNBLOCK(SIGUSR1);
    stack_t stack;
    CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE);
    MUST(dup2(STDOUT_FILENO, 30));
    umask(077);
    return (void *)7;
}

CASE(what_threads_share) {
    own = 2;
    BLOCK(SIGUSR1);
    MUST(sigaltstack(&(stack_t){.ss_sp = malloc(65536), .ss_size = 65536}, NULL));
    EXPECT(thread_join(thread_start(check_identity, &(pid_t){getpid()})), 7);
    CHECK(own == 2 && is_blocked(SIGUSR1));
    CHECK(close(30) == 0 && umask(0) == 077);
    FAILS(waitpid(-1, NULL, __WALL), ECHILD);
}

static void *spin(UNUSED void *unused) {
    for (;;) {}
    return NULL;
}

static void *block(UNUSED void *unused) {
    baton_take(baton_new());
    return NULL;
}

static void *exit_process(void *code) { _exit((long)code); }

static void *crash(UNUSED void *unused) { return *(void **)BAD; }

CASE(one_thread_ends_them_all) {
    EXITS(SPAWN(thread_start(spin, NULL); thread_start(block, NULL); _exit(3)), 3);
    EXITS(SPAWN(thread_start(block, NULL); thread_start(exit_process, (void *)4); spin(NULL)), 4);
    KILLED(SPAWN(thread_start(spin, NULL); thread_start(crash, NULL); block(NULL)), SIGSEGV);
}

static void *outlive_the_leader(void *batons) {
    await_state(getpid(), getpid(), 'Z');
    baton_pass(((struct baton *)batons)[0]);
    baton_take(((struct baton *)batons)[1]);
    _exit(5);
}

CASE(a_process_outlives_its_leader) {
    struct baton batons[] = {baton_new(), baton_new()};
    for (int killed = 0; killed < 2; killed++) {
        pid_t child = SPAWN(thread_start(outlive_the_leader, batons); syscall(SYS_exit, 9));
        baton_take(batons[0]);
        EXPECT(waitpid(child, NULL, WNOHANG), 0);
        if (killed) MUST(kill(child, SIGTERM));
        else baton_pass(batons[1]);
        EXPECT(test_reap(child), killed ? SIGTERM : W_EXITCODE(5, 0));
    }
}

static void *multiply(UNUSED void *unused) {
    for (int i = 0; i < 20; i++) thread_start(block, NULL);
    return block(NULL);
}

CASE(exit_while_threads_are_starting) {
    for (int round = 0; round < 20; round++)
        REQUIRE(test_reap(SPAWN(thread_start(multiply, NULL); thread_start(multiply, NULL); _exit(0))) == 0);
    FAILS(wait(NULL), ECHILD);
}

static int id_word = -1;

static void await_cleared(int *word) {
    for (int value; (value = __atomic_load_n(word, __ATOMIC_SEQ_CST));)
        syscall(SYS_futex, word, FUTEX_WAIT, value, NULL);
}

static int return_at_once(UNUSED void *unused) { return 0; }

static void *move_id_word(UNUSED void *unused) {
    EXPECT(syscall(SYS_set_tid_address, &id_word), gettid());
    return NULL;
}

CASE(the_id_word_is_cleared_and_woken) {
    int flags = CLONE_VM | CLONE_SIGHAND | CLONE_THREAD | CLONE_PARENT_SETTID | CLONE_CHILD_CLEARTID;
    char *stack = map_pages(16, PROT_READ | PROT_WRITE) + 16 * PAGE;
    pid_t parent_word = 0, thread = OK(clone(return_at_once, stack, flags, NULL, &parent_word, NULL, &id_word));
    await_cleared(&id_word);
    EXPECT(parent_word, thread);
    id_word = -1;
    thread_start(move_id_word, NULL);
    await_cleared(&id_word);
}

static void *identity(void *value) { return value; }

static pthread_barrier_t barrier;

static void *meet(UNUSED void *unused) { return (void *)(long)(pthread_barrier_wait(&barrier) != 0); }

CASE(many_threads) {
    for (long i = 0; i < 500; i++) REQUIRE(thread_join(thread_start(identity, (void *)i)) == (void *)i);
    pthread_t threads[200];
    pthread_barrier_init(&barrier, NULL, COUNT(threads));
    for (size_t i = 0; i < COUNT(threads); i++) threads[i] = thread_start(meet, NULL);
    long chosen = 0;
    for (size_t i = 0; i < COUNT(threads); i++) chosen += (long)thread_join(threads[i]);
    EXPECT(chosen, 1);
}

static volatile pid_t victim;
static volatile int cleanups;

static void clean_up(UNUSED void *unused) { cleanups++; }

static void *await_cancellation(void *spinning) {
    pthread_cleanup_push(clean_up, NULL);
    if (spinning) pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
    victim = gettid();
    (spinning ? spin : block)(NULL);
    pthread_cleanup_pop(false);
    return NULL;
}

// Cancellation unwinds the stack from a signal handler, through the interrupted system call.
CASE(cancellation) {
    for (long spinning = 0; spinning < 2; spinning++) {
        victim = 0;
        pthread_t thread = thread_start(await_cancellation, (void *)spinning);
        while (!victim) nap();
        if (!spinning) await_state(getpid(), victim, 'S');
        EXPECT(pthread_cancel(thread), 0);
        EXPECT(thread_join(thread), PTHREAD_CANCELED);
    }
    EXPECT(cleanups, 2);
}
