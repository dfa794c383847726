// The tables in /proc/net. On Linux they also hold the sockets of other programs.
// also: net user
#include "network.h"

#include <sys/un.h>

static FILE *table(const char *name) {
    char path[64];
    snprintf(path, sizeof path, "/proc/net/%s", name);
    FILE *file = fopen(path, "r");
    REQUIRE(file);
    return file;
}

static unsigned long inode_of(int fd) {
    struct stat status;
    MUST(fstat(fd, &status));
    return status.st_ino;
}

// The line whose field of this number is the socket's inode. Linux can skip one while other sockets come and go.
static const char *line_of(const char *name, int field, int fd) {
    static char line[512];
    for (int attempt = 0; attempt < 5; attempt++) {
        FILE *file = table(name);
        bool found = false;
        while (!found && fgets(line, sizeof line, file)) {
            char *at = line + strspn(line, " ");
            for (int index = 0; index < field; index++) at += strcspn(at, " "), at += strspn(at, " ");
            found = strtoul(at, NULL, 10) == inode_of(fd);
        }
        fclose(file);
        if (found) return line;
    }
    return NULL;
}

// Checks a socket's ports and owner, and prints the rest.
static void show(const char *name, int fd, int peer_port) {
    const char *line = line_of(name, 9, fd);
    if (!line) return say("%s: not listed", name);
    char local[33], remote[33];
    unsigned ports[2], state, unread, uid;
    const char *format = "%*d: %32[0-9A-F]:%x %32[0-9A-F]:%x %x %*x:%x %*x:%*x %*x %u";
    REQUIRE(sscanf(line, format, local, &ports[0], remote, &ports[1], &state, &unread, &uid) == 7);
    REQUIRE((int)ports[0] == port_of(fd) && (int)ports[1] == peer_port && uid == geteuid());
    // What a datagram is charged depends on the version of Linux.
    say("%s: %s to %s, state %u, unread %u", name, local, remote, state, name[0] == 'u' ? unread > 0 : unread);
}

// netstat ignores a link to a socket whose number has one digit.
CASE(inode_numbers_are_not_tiny) { CHECK(inode_of(listener("127.0.0.1")) >= 10); }

CASE(the_headings) {
    const char *names[] = {"tcp", "tcp6", "udp", "udp6", "unix", "dev"};
    for (size_t index = 0; index < COUNT(names); index++) {
        char line[512];
        FILE *file = table(names[index]);
        REQUIRE(fgets(line, sizeof line, file));
        fclose(file);
        say("%s", line);
    }
}

static void show_connection(const char *name, const char *host) {
    int door = listener(host), client = bound(host, SOCK_STREAM), port = port_of(door);
    show(name, door, 0);
    show(name, client, 0);
    MUST(connect_to(client, host, port));
    await(door, POLLIN);
    show(name, door, 0);
    int server = MUST(accept(door, NULL, NULL));
    put(client, "abc");
    await(server, POLLIN);
    show(name, client, port);
    show(name, server, port_of(client));
    MUST(shutdown(server, SHUT_WR));
    await(client, POLLRDHUP);
    EXPECT(strtol(strchr(strchr(strchr(line_of(name, 9, client), ':') + 1, ':') + 1, ':') + 5, NULL, 16), TCP_CLOSE_WAIT);
}

CASE(tcp) {
    show_connection("tcp", "127.0.0.1");
    show_connection("tcp6", "::1");
    show_connection("tcp6", "::ffff:127.0.0.1");
    show("tcp", listener("::1"), 0);
    show("udp", listener("127.0.0.1"), 0);
}

static void show_datagrams(const char *name, const char *host) {
    int receiver = bound(host, SOCK_DGRAM), sender = socket_for(host, SOCK_DGRAM);
    show(name, receiver, 0);
    show(name, sender, 0);
    MUST(connect_to(sender, host, port_of(receiver)));
    put(sender, "abc");
    await(receiver, POLLIN);
    show(name, receiver, 0);
    show(name, sender, port_of(receiver));
}

CASE(udp) {
    show_datagrams("udp", "127.0.0.1");
    show_datagrams("udp6", "::1");
}

static void show_unix(int fd) {
    unsigned flags, type, state;
    char name[128] = "";
    const char *line = line_of("unix", 6, fd);
    REQUIRE(line && sscanf(line, "%*x: %*x %*x %x %x %x %*u %127[^\n]", &flags, &type, &state, name) >= 3);
    say("flags %#x, type %u, state %u, name %s", flags, type, state, name[0] == '@' && strlen(name) == 6 ? "@" : name);
}

CASE(unix_sockets) {
    struct sockaddr_un name = {AF_UNIX, "a door"};
    int door = MUST(socket(AF_UNIX, SOCK_STREAM, 0)), client = MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    int nameless = MUST(socket(AF_UNIX, SOCK_DGRAM, 0));
    show_unix(door);
    MUST(bind(door, (void *)&name, sizeof name));
    MUST(listen(door, 1));
    show_unix(door);
    MUST(connect(client, (void *)&name, sizeof name));
    show_unix(client);
    show_unix(MUST(accept(door, NULL, NULL)));
    MUST(bind(nameless, (void *)&name, sizeof(sa_family_t)));
    show_unix(nameless);
}

CASE(another_process_has_its_sockets_listed) {
    int *port = shared_page();
    struct baton ready = baton_new();
    pid_t child = SPAWN(*port = port_of(listener("127.0.0.1")); baton_pass(ready); pause_forever());
    baton_take(ready);
    char wanted[64], line[512];
    snprintf(wanted, sizeof wanted, "0100007F:%04X 00000000:0000 0A", *port);
    bool found = false;
    for (int attempt = 0; attempt < 5; attempt++)
        for (FILE *file = table("tcp"); !found && fgets(line, sizeof line, file);) found = strstr(line, wanted);
    CHECK(found);
    kill(child, SIGKILL);
    KILLED(child, SIGKILL);
}

CASE(loopback_has_sixteen_counters) {
    char line[512];
    for (FILE *file = table("dev"); strncmp(fgets(line, sizeof line, file), "    lo:", 7);) {}
    int count = 0;
    for (char *word = strtok(line + 7, " \n"); word; word = strtok(NULL, " \n")) count++;
    EXPECT(count, 16);
}
