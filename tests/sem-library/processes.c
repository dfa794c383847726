// What fork, exec and exit do to semaphores.
#include "test.h"

#include "posix.h"

CASE(a_child_gets_a_copy_of_what_is_in_private_memory) {
    for (int is_shared = 0; is_shared < 2; is_shared++) {
        sem_t semaphore;
        MUST(sem_init(&semaphore, is_shared, 3));
        MUST(sem_wait(&semaphore));
        struct baton changed = baton_new();
        pid_t child = SPAWN({
            baton_take(changed);
            EXPECT(value_of(&semaphore), 2);
            OK(sem_wait(&semaphore));
            EXITS(SPAWN(EXPECT(value_of(&semaphore), 1)), 0);
            OK(sem_destroy(&semaphore));
        });
        MUST(sem_post(&semaphore));
        baton_pass(changed);
        EXITS(child, 0);
        EXPECT(value_of(&semaphore), 3);
    }
}

CASE(a_childs_changes_to_an_unused_copy_leave_the_original) {
    sem_t *destroyed = new_private(1), *replaced = new_private(2);
    EXITS(SPAWN(OK(sem_destroy(destroyed)); OK(sem_init(replaced, 0, 7))), 0);
    CHECK(value_of(destroyed) == 1 && value_of(replaced) == 2);
}

CASE(a_copy_has_no_waiters) {
    sem_t *semaphore = new_private(0);
    struct waiter *waiter = start_waiter(sem_wait, semaphore);
    EXITS(SPAWN(OK(sem_post(semaphore)); EXPECT(value_of(semaphore), 1)), 0);
    CHECK(!waiter->has_returned);
    OK(sem_post(semaphore));
    EXPECT(outcome(waiter), 0);
}

static void *post(void *semaphore) { return (void *)(long)MUST(sem_post(semaphore)); }

CASE(a_childs_threads_all_use_one_copy) {
    sem_t *semaphore = new_private(1);
    for (int round = 0; round < 5; round++)
        EXITS(SPAWN({
                  pthread_t threads[4];
                  for (int i = 0; i < 4; i++) threads[i] = thread_start(post, semaphore);
                  for (int i = 0; i < 4; i++) thread_join(threads[i]);
                  EXPECT(value_of(semaphore), 5);
              }),
              0);
}

CASE(a_fork_that_runs_no_handlers_copies_and_shares_too) {
    sem_t *private = new_private(1), *shared = new_shared(0);
    pid_t child = MUST(syscall(SYS_fork));
    if (child == 0) _exit(sem_trywait(private) || sem_post(shared));
    EXITS(child, 0);
    CHECK(value_of(private) == 1 && value_of(shared) == 1);
}

CASE(processes_take_turns) {
    sem_t *locks[] = {new_shared(1), new_unlinked(1)};
    for (int kind = 0; kind < 2; kind++) {
        volatile long *counter = shared_page();
        pid_t children[4];
        for (int i = 0; i < 4; i++)
            children[i] = SPAWN(for (int round = 0; round < 200; round++) {
                MUST(sem_wait(locks[kind]));
                long seen = *counter;
                if (round % 20 == 0) nap();
                *counter = seen + 1;
                MUST(sem_post(locks[kind]));
            });
        for (int i = 0; i < 4; i++) EXITS(children[i], 0);
        EXPECT(*counter, 800);
    }
}

CASE(a_child_keeps_what_its_parent_closes_and_outlives) {
    struct baton orphaned = baton_new(), done = baton_new();
    int *seen = shared_page();
    EXITS(SPAWN({
              sem_t *named = new_unlinked(4), *shared = new_shared(5), *private = new_private(6);
              SPAWN({
                  baton_take(orphaned);
                  sem_getvalue(named, &seen[0]);
                  sem_getvalue(shared, &seen[1]);
                  sem_getvalue(private, &seen[2]);
                  baton_pass(done);
              });
              OK(sem_close(named));
          }),
          0);
    baton_pass(orphaned);
    baton_take(done);
    CHECK(seen[0] == 4 && seen[1] == 5 && seen[2] == 6);
}

CASE(a_parent_keeps_what_its_child_closes) {
    sem_t *semaphore = new_unlinked(4);
    EXITS(SPAWN(OK(sem_close(semaphore)); FAILS(sem_close(semaphore), EINVAL)), 0);
    EXPECT(value_of(semaphore), 4);
}

static sem_t *map_file(void) {
    int fd = MUST(open("file", O_CREAT | O_RDWR, 0600));
    MUST(ftruncate(fd, PAGE));
    return MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
}

ROLE(post_to_both) {
    OK(sem_post(map_file()));
    OK(sem_post(OPENS(sem_open(test_argv[3], 0))));
}

CASE(a_semaphore_in_a_file_or_with_a_name_outlives_its_maker) {
    char *name = fresh_name();
    EXITS(SPAWN({
              OK(sem_init(map_file(), 1, 1));
              OPENS(sem_open(name, O_CREAT, 0600, 2));
              EXEC_ROLE(post_to_both, name);
          }),
          0);
    sem_t *one = map_file(), *same = map_file();
    OK(sem_post(one));
    EXPECT(value_of(same), 3);
    EXPECT(value_of(OPENS(sem_open(name, 0))), 3);
    OK(sem_destroy(same));
    OK(sem_unlink(name));
}

CASE(a_killed_waiter_takes_nobodys_turn) {
    sem_t *semaphore = new_shared(0);
    pid_t first = SPAWN(MUST(sem_wait(semaphore)));
    await_sleep(first, first);
    pid_t second = SPAWN(MUST(sem_wait(semaphore)));
    await_sleep(second, second);
    MUST(kill(first, SIGKILL));
    KILLED(first, SIGKILL);
    MUST(sem_post(semaphore));
    EXITS(second, 0);
    EXPECT(value_of(semaphore), 0);
}

CASE(a_waiter_gets_a_post_that_comes_just_before_the_end) {
    sem_t *semaphore = new_shared(0);
    pid_t waiter = SPAWN(OK(sem_wait(semaphore)));
    await_sleep(waiter, waiter);
    MUST(kill(waiter, SIGSTOP));
    await_state(waiter, waiter, 'T');
    MUST(sem_post(semaphore));
    MUST(sem_destroy(semaphore));
    MUST(kill(waiter, SIGCONT));
    EXITS(waiter, 0);
}

static sem_t *posted_by_handler;

static void post_in_child(void) {
    if (posted_by_handler) OK(sem_post(posted_by_handler));
}

// This runs before any library's constructor, so its handler runs before theirs.
static void add_handler(void) { pthread_atfork(NULL, NULL, post_in_child); }
__attribute__((section(".preinit_array"), used)) static void (*const ADD_HANDLER)(void) = add_handler;

CASE(the_first_handler_in_a_child_has_the_parents_semaphores) {
    posted_by_handler = new_unlinked(0);
    EXITS(SPAWN(OK(sem_post(posted_by_handler))), 0);
    EXPECT(value_of(posted_by_handler), 2);
}

CASE(a_daemon_drops_its_descriptors_variables_and_folder) {
    sem_t *private = new_private(1), *named = new_unlinked(1);
    MUST(close_range(3, ~0u, 0));
    MUST(clearenv());
    MUST(chdir("/"));
    struct baton reuses_descriptors = baton_new();
    EXITS(SPAWN(OK(sem_wait(private)); OK(sem_post(named))), 0);
    OK(sem_wait(private));
    EXPECT(value_of(named), 2);
    EXPECT(value_of(new_unlinked(3)), 3);
    baton_pass(reuses_descriptors);
    baton_take(reuses_descriptors);
}
