// What the socket calls refuse, and in which order, and what a socket is as a file.
// also: user
#include "sockets.h"

CASE(making_a_socket) {
    FAILS(socket(AF_UNSPEC, SOCK_STREAM, 0), EAFNOSUPPORT);
    FAILS(socket(-1, 12, 0), EAFNOSUPPORT);
    FAILS(socket(-1, SOCK_STREAM | 0x100, 0), EINVAL);
    FAILS(socket(AF_UNIX, 12, 0), EINVAL);
    FAILS(socket(AF_UNIX, 0, 0), ESOCKTNOSUPPORT);
    FAILS(socket(AF_UNIX, SOCK_RDM, 0), ESOCKTNOSUPPORT);
    FAILS(socket(AF_UNIX, SOCK_RDM, 6), EPROTONOSUPPORT);
    EXPECT(option(MUST(socket(AF_UNIX, SOCK_RAW, PF_UNIX)), SO_TYPE), SOCK_DGRAM);
    int plain = unix_new(SOCK_STREAM), flagged = unix_new(SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC);
    EXPECT(fcntl(plain, F_GETFL), O_RDWR);
    EXPECT(fcntl(plain, F_GETFD), 0);
    EXPECT(fcntl(flagged, F_GETFL), O_RDWR | O_NONBLOCK);
    EXPECT(fcntl(flagged, F_GETFD), FD_CLOEXEC);
    FAILS(socketpair(AF_UNIX, SOCK_STREAM, 0, BAD), EFAULT);
    FAILS(socketpair(AF_UNIX, SOCK_STREAM | 0x100, 0, BAD), EINVAL);
    struct pair pair = pair_new(SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK);
    EXPECT(pair.a, flagged + 1);
    EXPECT(fcntl(pair.b, F_GETFD), FD_CLOEXEC);
    EXPECT(fcntl(pair.b, F_GETFL), O_RDWR | O_NONBLOCK);
}

CASE(only_a_socket_will_do) {
    struct address name = path_name("name");
    struct mmsghdr message = {0};
    int fds[] = {99, MUST(open(".", O_PATH)), MUST(open(".", O_RDONLY))};
    for (int index = 0; index < 3; index++) {
        int fd = fds[index], error = index == 2 ? ENOTSOCK : EBADF;
        FAILS(bind(fd, BAD, 8), error);
        FAILS(listen(fd, 1), error);
        FAILS(accept(fd, BAD, BAD), error);
        FAILS(connect_to(fd, name), error);
        FAILS(shutdown(fd, 9), error);
        FAILS(getsockname(fd, BAD, BAD), error);
        FAILS(getpeername(fd, BAD, BAD), error);
        FAILS(getsockopt(fd, SOL_SOCKET, SO_TYPE, BAD, BAD), error);
        FAILS(setsockopt(fd, SOL_SOCKET, SO_TYPE, BAD, 4), error);
        FAILS(sendto(fd, BAD, 1, 0, BAD, 8), error);
        FAILS(recvfrom(fd, BAD, 1, 0, BAD, BAD), error);
        FAILS(sendmsg(fd, BAD, 0), error);
        FAILS(recvmsg(fd, BAD, 0), error);
        FAILS(sendmmsg(fd, &message, 1, 0), error);
        FAILS(recvmmsg(fd, &message, 1, 0, NULL), error);
    }
    FAILS(connect(fds[2], BAD, 8), EFAULT);
}

CASE(a_socket_as_a_file) {
    struct pair pair = pair_new(SOCK_STREAM);
    struct stat a, b;
    MUST(fstat(pair.a, &a));
    MUST(fstat(pair.b, &b));
    EXPECT(a.st_mode, S_IFSOCK | 0777);
    CHECK(a.st_uid == geteuid() && a.st_nlink == 1 && a.st_size == 0);
    CHECK(a.st_dev == b.st_dev && a.st_ino != b.st_ino);
    char path[32], wanted[32];
    sprintf(path, "/proc/self/fd/%d", pair.a);
    sprintf(wanted, "socket:[%lu]", a.st_ino);
    MUST(readlink(path, buffer, 99));
    EXPECT_STR(buffer, wanted);
    FAILS(open(path, O_RDWR), ENXIO);
    FAILS(lseek(pair.a, 0, SEEK_SET), ESPIPE);
    FAILS(pread(pair.a, buffer, 1, 0), ESPIPE);
    FAILS(fsync(pair.a), EINVAL);
    FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, pair.a, 0), ENODEV);
    CHECK(!isatty(pair.a) && errno == ENOTTY);
    EXPECT(read(pair.a, buffer, 0), 0);
}

CASE(bad_lengths_and_pointers) {
    struct pair pair = pair_new(SOCK_DGRAM);
    struct address name = path_name("name");
    FAILS(bind(pair.a, BAD, 8), EFAULT);
    FAILS(bind(pair.a, BAD, 129), EINVAL);
    FAILS(bind(pair.a, BAD, -1), EINVAL);
    FAILS(sendto(pair.a, "x", 1, 0, BAD, 8), EFAULT);
    FAILS(sendto(pair.a, "x", 1, 0, BAD, 129), EINVAL);
    FAILS(send(pair.a, BAD, 1, 0), EFAULT);
    FAILS(shutdown(pair.a, 3), EINVAL);
    FAILS(getsockname(pair.a, (void *)&name, BAD), EFAULT);
    FAILS(getsockname(pair.a, BAD, &(socklen_t){2}), EFAULT);
    FAILS(getsockname(pair.a, (void *)&name, &(socklen_t){-1}), EINVAL);
    FAILS(sendmsg(pair.a, BAD, 0), EFAULT);
#ifdef __x86_64__ // This flag is MSG_CMSG_COMPAT only where Linux runs 32-bit programs too.
    FAILS(sendmsg(pair.a, &(struct msghdr){0}, 1u << 31), EINVAL);
#endif
    FAILS(sendmsg(pair.a, &((struct msghdr){.msg_iov = BAD, .msg_iovlen = 1}), 0), EFAULT);
    FAILS(sendmsg(pair.a, &((struct msghdr){.msg_iov = BAD, .msg_iovlen = 1025}), 0), EMSGSIZE);
    FAILS(recvmsg(pair.a, &((struct msghdr){.msg_iov = BAD, .msg_iovlen = 1025}), 0), EMSGSIZE);
    FAILS(sendmsg(pair.a, &((struct msghdr){.msg_name = &name, .msg_namelen = -1}), 0), EINVAL);
    FAILS(recvmsg(pair.a, &((struct msghdr){.msg_name = &name, .msg_namelen = -1}), 0), EINVAL);
    FAILS(sendmsg(pair.a, &((struct msghdr){.msg_control = BAD, .msg_controllen = 16}), 0), EFAULT);
    FAILS(sendmsg(pair.a, &((struct msghdr){.msg_control = BAD, .msg_controllen = 1L << 30}), 0), ENOBUFS);
    FAILS(send(pair.a, "x", 1, MSG_OOB), EOPNOTSUPP);
    FAILS(recv(pair.b, buffer, 1, MSG_OOB), EOPNOTSUPP);
    FAILS(recv(pair.b, buffer, 1, MSG_DONTWAIT), EAGAIN);
}

CASE(a_socket_with_no_peer) {
    EACH_TYPE(type) {
        int fd = unix_new(type | SOCK_NONBLOCK);
        struct address name;
        EXPECT(name_of(fd).length, 2);
        FAILS(getpeername(fd, INTO(name)), ENOTCONN);
        FAILS(send(fd, "x", 1, 0), ENOTCONN);
        FAILS(recv(fd, buffer, 1, 0), type == SOCK_STREAM ? EINVAL : type == SOCK_DGRAM ? EAGAIN : ENOTCONN);
        FAILS(listen(fd, 1), type == SOCK_DGRAM ? EOPNOTSUPP : EINVAL);
        FAILS(accept(fd, NULL, NULL), type == SOCK_DGRAM ? EOPNOTSUPP : EINVAL);
        EXPECT(events(fd), WRITABLE | (type == SOCK_DGRAM ? 0 : POLLHUP));
        OK(shutdown(fd, SHUT_RDWR));
        EXPECT(events(fd), WRITABLE | ENDED | POLLHUP);
    }
}

CASE(generic_options) {
    int fd = unix_new(SOCK_SEQPACKET);
    EXPECT(option(fd, SO_DOMAIN), AF_UNIX);
    EXPECT(option(fd, SO_TYPE), SOCK_SEQPACKET);
    EXPECT(option(fd, SO_PROTOCOL), 0);
    EXPECT(option(fd, SO_ERROR), 0);
    EXPECT(option(fd, SO_SNDLOWAT), 1);
    int flags[] = {SO_REUSEADDR, SO_KEEPALIVE, SO_BROADCAST, SO_DONTROUTE, SO_OOBINLINE, SO_PASSCRED, SO_TIMESTAMP};
    for (size_t index = 0; index < COUNT(flags); index++) {
        CHECK(option(fd, flags[index]) == 0 && set_option(fd, flags[index], 7) == 0 && option(fd, flags[index]) == 1);
        CHECK(set_option(fd, flags[index], 0) == 0 && option(fd, flags[index]) == 0);
    }
    CHECK(set_option(fd, SO_SNDBUF, 10000) == 0 && option(fd, SO_SNDBUF) == 20000);
    CHECK(set_option(fd, SO_RCVBUF, 20000) == 0 && option(fd, SO_RCVBUF) == 40000);
    CHECK(set_option(fd, SO_SNDBUF, 0) == 0 && option(fd, SO_SNDBUF) == 4608);
    CHECK(set_option(fd, SO_RCVBUF, 0) == 0 && option(fd, SO_RCVBUF) == 2304);
    CHECK(set_option(fd, SO_SNDBUF, -1) == 0 && option(fd, SO_SNDBUF) > 200000);
    CHECK(set_option(fd, SO_RCVLOWAT, 0) == 0 && option(fd, SO_RCVLOWAT) == 1);
    CHECK(set_option(fd, SO_PRIORITY, 3) == 0 && option(fd, SO_PRIORITY) == 3);
    if (geteuid() != 0) {
        FAILS(set_option(fd, SO_SNDBUFFORCE, 1), EPERM);
        FAILS(set_option(fd, SO_PRIORITY, 7), EPERM);
        FAILS(set_option(fd, SO_DEBUG, 1), EACCES);
    }
    FAILS(set_option(fd, SO_TYPE, 1), ENOPROTOOPT);
    FAILS(set_option(fd, 9999, 1), ENOPROTOOPT);
    FAILS(getsockopt(fd, SOL_SOCKET, 9999, buffer, &(socklen_t){4}), ENOPROTOOPT);
    FAILS(getsockopt(fd, 6, 1, buffer, &(socklen_t){4}), EOPNOTSUPP);
    FAILS(setsockopt(fd, 6, 1, buffer, 4), EOPNOTSUPP);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, buffer, 3), EINVAL);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, buffer, -1), EINVAL);
    FAILS(setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, BAD, 4), EFAULT);
    FAILS(getsockopt(fd, SOL_SOCKET, SO_TYPE, BAD, &(socklen_t){4}), EFAULT);
    FAILS(getsockopt(fd, SOL_SOCKET, SO_TYPE, buffer, &(socklen_t){-1}), EINVAL);
    socklen_t length = 100;
    CHECK(getsockopt(fd, SOL_SOCKET, SO_TYPE, buffer, &length) == 0 && length == 4);
    length = 1;
    CHECK(getsockopt(fd, SOL_SOCKET, SO_TYPE, buffer, &length) == 0 && length == 1);
}

CASE(options_that_are_structures) {
    int fd = unix_new(SOCK_STREAM);
    struct linger linger = {5, 30};
    FAILS(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, 4), EINVAL);
    OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger));
    OK(getsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, &(socklen_t){sizeof linger}));
    CHECK(linger.l_onoff == 1 && linger.l_linger == 30);
    struct timeval time;
    OK(set_timeout(fd, SO_RCVTIMEO, 3, 500000));
    OK(getsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &time, &(socklen_t){sizeof time}));
    CHECK(time.tv_sec == 3 && time.tv_usec == 500000);
    OK(getsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &time, &(socklen_t){sizeof time}));
    CHECK(time.tv_sec == 0 && time.tv_usec == 0);
    FAILS(set_timeout(fd, SO_SNDTIMEO, 0, 1000000), EDOM);
    FAILS(set_timeout(fd, SO_SNDTIMEO, 0, -1), EDOM);
    FAILS(set_option(fd, SO_SNDTIMEO, 1), EINVAL);
}

CASE(the_owner_gets_signals) {
    struct pair pair = pair_new(SOCK_STREAM);
    BLOCK(SIGIO);
    OK(ioctl(pair.b, FIOSETOWN, &(int){getpid()}));
    EXPECT(count_of(pair.b, SIOCGPGRP), getpid());
    OK(ioctl(pair.b, FIOASYNC, &(int){1}));
    CHECK(!is_pending(SIGIO));
    put(pair.a, "x");
    CHECK(is_pending(SIGIO));
}

CASE(several_messages_in_one_call) {
    struct pair pair = pair_new(SOCK_DGRAM);
    char texts[4][8] = {"a", "bb", "ccc"};
    struct iovec vectors[4];
    struct mmsghdr messages[4];
    for (int index = 0; index < 4; index++) {
        vectors[index] = (struct iovec){texts[index], index + 1};
        messages[index] = (struct mmsghdr){.msg_hdr = {.msg_iov = &vectors[index], .msg_iovlen = 1}};
    }
    EXPECT(sendmmsg(pair.a, messages, 0, 0), 0);
    vectors[3].iov_base = BAD;
    EXPECT(sendmmsg(pair.a, messages, 4, 0), 3);
    EXPECT(messages[2].msg_len, 3);
    FAILS(sendmmsg(pair.a, messages + 3, 1, 0), EFAULT);
    memset(texts, 0, sizeof texts);
    vectors[1].iov_len = 1;
    EXPECT(recvmmsg(pair.b, messages, 4, MSG_WAITFORONE, NULL), 3);
    CHECK(messages[1].msg_len == 1 && messages[1].msg_hdr.msg_flags == MSG_TRUNC);
    EXPECT_STR(texts[2], "ccc");
    FAILS(recvmmsg(pair.b, messages, 4, MSG_DONTWAIT, NULL), EAGAIN);
    FAILS(recvmmsg(pair.b, messages, 4, 0, &((struct timespec){0, -1})), EINVAL);

    for (int index = 0; index < 5; index++) put(pair.a, "x");
    EXPECT(recvmmsg(pair.b, messages, 3, 0, &(struct timespec){0}), 1);
    struct timespec time = {1000, 0};
    EXPECT(recvmmsg(pair.b, messages, 2, 0, &time), 2);
    CHECK(time.tv_sec > 0 && time.tv_sec <= 1000);
    // The fault in the second message is kept for the next call.
    EXPECT(recvmmsg(pair.b, messages + 2, 2, 0, NULL), 1);
    EXPECT(events(pair.b), WRITABLE | POLLERR);
    EXPECT(option(pair.b, SO_ERROR), EFAULT);
    EXPECT(events(pair.b), WRITABLE);
}
