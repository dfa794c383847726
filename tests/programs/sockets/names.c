// The names of Unix sockets: paths, abstract names and automatic ones.
// also: tmp user
#include "sockets.h"

CASE(binding_makes_a_file) {
    umask(027);
    int fd = bound(SOCK_STREAM, path_name("name"));
    struct stat status;
    OK(stat("name", &status));
    EXPECT(status.st_mode, S_IFSOCK | 0750);
    EXPECT(name_of(fd).length, 2 + sizeof "name");
    EXPECT_STR(name_of(fd).un.sun_path, "name");
    FAILS(open("name", O_RDWR), ENXIO);
    FAILS(bind_to(fd, path_name("other")), EINVAL);
    FAILS(access("other", F_OK), ENOENT);
    FAILS(bind_to(fd, path_name("name")), EADDRINUSE);
    close(fd);
    fd = unix_new(SOCK_STREAM);
    FAILS(bind_to(fd, path_name("name")), EADDRINUSE);
    FAILS(connect_to(fd, path_name("name")), ECONNREFUSED);
    OK(unlink("name"));
    OK(bind_to(fd, path_name("name")));
}

CASE(bad_addresses) {
    int fd = unix_new(SOCK_STREAM);
    struct address name = path_name("name");
    for (int index = 0; index < 3; index++) {
        name.length = (int[]){0, 1, sizeof name.un + 1}[index];
        FAILS(bind_to(fd, name), EINVAL);
        FAILS(connect_to(fd, name), EINVAL);
    }
    name.length = 2;
    FAILS(connect_to(fd, name), EINVAL);
    name = path_name("name");
    name.un.sun_family = AF_INET;
    FAILS(bind_to(fd, name), EINVAL);
    FAILS(connect_to(fd, name), EINVAL);
    write_file("file", "", 0666);
    MUST(symlink("nowhere", "link"));
    MUST(mknod("node", S_IFSOCK | 0777, 0));
    FAILS(bind_to(fd, path_name("link")), EADDRINUSE);
    FAILS(bind_to(fd, path_name(".")), EADDRINUSE);
    FAILS(bind_to(fd, path_name("missing/name")), ENOENT);
    FAILS(bind_to(fd, path_name("file/name")), ENOTDIR);
    FAILS(connect_to(fd, path_name("link")), ENOENT);
    FAILS(connect_to(fd, path_name("file")), ECONNREFUSED);
    FAILS(connect_to(fd, path_name("node")), ECONNREFUSED);
    FAILS(connect_to(fd, path_name(".")), ECONNREFUSED);
}

CASE(a_path_needs_no_nul) {
    struct address name = path_name("shortened");
    name.length = 2 + 5;
    EXPECT_STR(name_of(bound(SOCK_DGRAM, name)).un.sun_path, "short");
    name = path_name("");
    memset(name.un.sun_path, 'x', sizeof name.un.sun_path);
    int fd = bound(SOCK_DGRAM, name);
    EXPECT(name_of(fd).length, sizeof name.un + 1);
    OK(connect_to(unix_new(SOCK_DGRAM), name));
    memset(buffer, '-', 8);
    socklen_t length = 4;
    OK(getsockname(fd, (void *)buffer, &length));
    CHECK(length == sizeof name.un + 1 && !memcmp(buffer + 2, "xx-", 3));
}

CASE(the_socket_follows_its_file) {
    int server = listening(SOCK_STREAM, path_name("name"), 8);
    MUST(rename("name", "moved"));
    MUST(link("moved", "linked"));
    MUST(symlink("moved", "pointer"));
    MUST(mkdir("folder", 0777));
    FAILS(connect_to(unix_new(SOCK_STREAM), path_name("name")), ENOENT);
    EXPECT_STR(peer_of(connected(SOCK_STREAM, path_name("linked"))).un.sun_path, "name");
    OK(connect_to(unix_new(SOCK_STREAM), path_name("folder/../pointer")));
    FAILS(connect_to(unix_new(SOCK_DGRAM), path_name("moved")), EPROTOTYPE);
    FAILS(connect_to(unix_new(SOCK_SEQPACKET), path_name("moved")), EPROTOTYPE);

    MUST(unlink("moved"));
    MUST(unlink("linked"));
    int successor = listening(SOCK_STREAM, path_name("moved"), 8);
    close(server);
    OK(connect_to(unix_new(SOCK_STREAM), path_name("moved")));
    EXPECT(events(successor), READABLE);
}

CASE(permissions) {
    if (geteuid() == 0) return;
    listening(SOCK_STREAM, path_name("name"), 8);
    MUST(chmod("name", 0555));
    FAILS(connect_to(unix_new(SOCK_STREAM), path_name("name")), EACCES);
    MUST(chmod("name", 0200));
    OK(connect_to(unix_new(SOCK_STREAM), path_name("name")));
    MUST(mkdir("folder", 0555));
    FAILS(bind_to(unix_new(SOCK_STREAM), path_name("folder/name")), EACCES);
}

CASE(abstract_names) {
    struct address name = abstract_name(), longer = name;
    longer.length++;
    int server = listening(SOCK_STREAM, name, 8);
    CHECK(same_address(name_of(server), name));
    FAILS(bind_to(unix_new(SOCK_STREAM), name), EADDRINUSE);
    FAILS(connect_to(unix_new(SOCK_STREAM), longer), ECONNREFUSED);
    FAILS(connect_to(unix_new(SOCK_DGRAM), name), ECONNREFUSED);
    OK(bind_to(unix_new(SOCK_DGRAM), name));
    FAILS(bind_to(server, longer), EINVAL);
    int client = connected(SOCK_STREAM, name), accepted = MUST(accept(server, NULL, NULL));
    CHECK(same_address(peer_of(client), name) && same_address(name_of(accepted), name));
    FAILS(bind_to(accepted, longer), EINVAL);
    // The connection has the name, but does not keep others from it.
    close(server);
    OK(bind_to(unix_new(SOCK_STREAM), name));
}

CASE(automatic_names) {
    struct address any = {.un.sun_family = AF_UNIX, .length = 2};
    int fd = bound(SOCK_DGRAM, any);
    struct address name = name_of(fd);
    CHECK(name.length == 8 && name.un.sun_path[0] == 0 && strspn(name.un.sun_path + 1, "0123456789abcdef") == 5);
    CHECK(bind_to(fd, any) == 0 && same_address(name_of(fd), name));
    CHECK(!same_address(name_of(bound(SOCK_DGRAM, any)), name));
    int sender = unix_new(SOCK_DGRAM);
    EXPECT(sendto(sender, "x", 1, 0, TO(name)), 1);
    EXPECT(name_of(sender).length, 2);
    MUST(set_option(sender, SO_PASSCRED, 1));
    EXPECT(sendto(sender, "x", 1, 0, TO(name)), 1);
    EXPECT(name_of(sender).length, 8);
}
