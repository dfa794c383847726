// Named semaphores: names, flags, modes, and how long one lives.
#include "test.h"

#include "posix.h"

CASE(flags) {
    char *name = fresh_name();
    REFUSED(sem_open(name, 0), ENOENT);
    REFUSED(sem_open(name, O_EXCL), ENOENT);
    REFUSED(sem_open(name, O_CREAT, 0600, SEM_VALUE_MAX + 1u), EINVAL);
    FAILS(sem_unlink(name), ENOENT);
    sem_t *semaphore = OPENS(sem_open(name, O_CREAT | O_EXCL, 0600, 3));
    REFUSED(sem_open(name, O_CREAT | O_EXCL, 0600, 3), EEXIST);
    REFUSED(sem_open(name, O_CREAT | O_EXCL, 0600, SEM_VALUE_MAX + 1u), EINVAL);
    CHECK(sem_open(name, O_CREAT, 0600, SEM_VALUE_MAX + 1u) == semaphore);
    CHECK(sem_open(name, O_EXCL | O_WRONLY) == semaphore);
    EXPECT(value_of(semaphore), 3);
    OK(sem_unlink(name));
    FAILS(sem_unlink(name), ENOENT);
}

CASE(names) {
    REFUSED(sem_open("", O_CREAT, 0600, 0), EINVAL);
    REFUSED(sem_open("//", O_CREAT, 0600, 0), EINVAL);
    REFUSED(sem_open("/a/b", O_CREAT, 0600, 0), EINVAL);
    FAILS(sem_unlink("/"), ENOENT);
    FAILS(sem_unlink("/a/b"), ENOENT);
    char *name = fresh_name(), other[PATH_MAX] = "";
    sem_t *semaphore = OPENS(sem_open(name + 1, O_CREAT, 0600, 4));
    snprintf(other, sizeof other, "//%s", name);
    EXPECT(value_of(OPENS(sem_open(other, 0))), 4);
    OK(sem_unlink(name));
    OK(sem_close(semaphore));
    snprintf(other, sizeof other, "%s caf\xc3\xa9 \xff\n", name);
    OPENS(sem_open(other, O_CREAT, 0600, 0));
    OK(sem_unlink(other));
}

CASE(long_names) {
    char *start = fresh_name(), name[PATH_MAX] = "";
    memset(name, 'x', 1 + 251);
    memcpy(name, start, strlen(start));
    OPENS(sem_open(name, O_CREAT, 0600, 0));
    OK(sem_unlink(name));
    name[1 + 251] = 'x';
    REFUSED(sem_open(name, O_CREAT, 0600, 0), ENAMETOOLONG);
    FAILS(sem_unlink(name), ENAMETOOLONG);
    // Which error this is depends on the version of glibc.
    memset(name + 252, 'x', sizeof name - 253);
    CHECK(sem_open(name, O_CREAT, 0600, 0) == SEM_FAILED && (errno == EINVAL || errno == ENAMETOOLONG));
    CHECK(sem_unlink(name) == -1 && (errno == ENOENT || errno == ENAMETOOLONG));
}

CASE(each_open_needs_a_close) {
    char *name = fresh_name();
    sem_t *semaphore = OPENS(sem_open(name, O_CREAT, 0600, 1));
    CHECK(sem_open(name, 0) == semaphore);
    OK(sem_close(semaphore));
    OK(sem_post(semaphore));
    OK(sem_close(semaphore));
    FAILS(sem_close(semaphore), EINVAL);
    FAILS(sem_close(new_private(0)), EINVAL);
    FAILS(sem_close(BAD), EINVAL);
    EXPECT(value_of(OPENS(sem_open(name, 0))), 2);
    OK(sem_unlink(name));
}

CASE(an_unlinked_semaphore_lives_on_apart_from_its_successor) {
    char *name = fresh_name();
    sem_t *old = OPENS(sem_open(name, O_CREAT, 0600, 0));
    struct waiter *waiter = start_waiter(sem_wait, old);
    OK(sem_unlink(name));
    REFUSED(sem_open(name, 0), ENOENT);
    sem_t *new = OPENS(sem_open(name, O_CREAT, 0600, 5));
    CHECK(new != old);
    OK(sem_post(old));
    EXPECT(outcome(waiter), 0);
    CHECK(value_of(old) == 0 && value_of(new) == 5);
    OK(sem_unlink(name));
}

CASE(destroying_a_named_semaphore_does_nothing) {
    sem_t *semaphore = new_unlinked(1);
    OK(sem_destroy(semaphore));
    OK(sem_trywait(semaphore));
    OK(sem_close(semaphore));
}

CASE(the_mode_and_the_umask_count_only_at_a_later_open) {
    if (geteuid() == 0) MUST(setresuid(65534, 65534, 65534));
    char *name = fresh_name();
    sem_t *semaphore = OPENS(sem_open(name, O_CREAT, 0400, 0));
    OK(sem_post(semaphore));
    REFUSED(sem_open(name, 0), EACCES);
    REFUSED(sem_open(name, O_CREAT, 0600, 0), EACCES);
    OK(sem_unlink(name));
    umask(0277);
    OPENS(sem_open(name, O_CREAT, 0666, 0));
    REFUSED(sem_open(name, 0), EACCES);
    EXPECT(umask(0), 0277);
    OK(sem_unlink(name));
}

CASE(other_users) {
    if (geteuid() != 0) return say("skipped: only root can change its user");
    char *closed = fresh_name(), *open = fresh_name(), *for_group = fresh_name();
    umask(0);
    sem_t *inherited = OPENS(sem_open(closed, O_CREAT, 0600, 0));
    OPENS(sem_open(open, O_CREAT, 0666, 0));
    MUST(setegid(4242));
    OPENS(sem_open(for_group, O_CREAT, 0660, 0));
    MUST(setegid(0));
    MUST(seteuid(65534));
    REFUSED(sem_open(closed, 0), EACCES);
    REFUSED(sem_open(for_group, 0), EACCES);
    OPENS(sem_open(open, 0));
    FAILS(sem_unlink(open), EACCES);
    OK(sem_post(inherited));
    MUST(seteuid(0));
    EXITS(SPAWN({
              MUST(setgid(4242));
              MUST(setuid(65534));
              OK(sem_post(inherited));
              OPENS(sem_open(for_group, 0));
          }),
          0);
    EXPECT(value_of(inherited), 2);
    CHECK(!sem_unlink(closed) && !sem_unlink(open) && !sem_unlink(for_group));
}

static void *open_and_close(void *name) {
    for (int round = 0; round < 100; round++) {
        sem_t *semaphore = sem_open(name, O_CREAT, 0600, 0);
        REQUIRE(semaphore != SEM_FAILED);
        MUST(sem_post(semaphore));
        MUST(sem_close(semaphore));
    }
    return NULL;
}

CASE(threads_open_and_close_one_name) {
    char *name = fresh_name();
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) threads[i] = thread_start(open_and_close, name);
    for (int i = 0; i < 4; i++) thread_join(threads[i]);
    EXPECT(value_of(OPENS(sem_open(name, 0))), 400);
    OK(sem_unlink(name));
}

CASE(hundreds) {
    sem_t *semaphores[300];
    for (size_t i = 0; i < COUNT(semaphores); i++) semaphores[i] = new_unlinked(i);
    size_t right = 0;
    for (size_t i = 0; i < COUNT(semaphores); i++) right += value_of(semaphores[i]) == (int)i && !sem_close(semaphores[i]);
    EXPECT(right, COUNT(semaphores));
}
