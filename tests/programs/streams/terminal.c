// Pseudo-terminals: the line discipline and job control.
// also: user
#include "streams.h"

#include <pty.h>
#include <termios.h>

static int master, terminal;

static void open_pair(void) { MUST(openpty(&master, &terminal, NULL, NULL, NULL)); }

static void adjust(tcflag_t off, tcflag_t on, int least, int tenths) {
    struct termios settings;
    MUST(tcgetattr(terminal, &settings));
    settings.c_lflag = (settings.c_lflag & ~off) | on;
    settings.c_cc[VMIN] = least;
    settings.c_cc[VTIME] = tenths;
    MUST(tcsetattr(terminal, TCSANOW, &settings));
}

// What the master can read up to a marker. Linux passes bytes on in the background, so they may come in pieces.
static char *screen(void) {
    static char text[256];
    put(terminal, "$");
    for (char *end = text;; end++) {
        REQUIRE(read(master, end, 1) == 1);
        if (*end == '$') return *end = 0, text;
    }
}

static void check_typing(const char *keys, const char *line, const char *echo) {
    open_pair();
    put(master, keys);
    EXPECT_STR(get(terminal), line);
    EXPECT_STR(screen(), echo);
}

CASE(a_new_terminal_has_a_name_and_is_locked) {
    master = OK(posix_openpt(O_RDWR | O_NOCTTY));
    char *name = ptsname(master);
    FAILS(open(name, O_RDWR | O_NOCTTY), EIO);
    OK(grantpt(master));
    OK(unlockpt(master));
    terminal = OK(open(name, O_RDWR | O_NOCTTY));
    CHECK(!strcmp(ttyname(terminal), name));
    struct termios settings;
    OK(tcgetattr(terminal, &settings));
    say("%#o %#o %#o %#o", settings.c_iflag, settings.c_oflag, settings.c_cflag, settings.c_lflag);
    for (int index = 0; index <= VEOL2; index++) say("%d", settings.c_cc[index]);
    FAILS(tcgetpgrp(terminal), ENOTTY);
    FAILS(lseek(terminal, 0, SEEK_SET), ESPIPE);
    open_pair();
    CHECK(!strcmp(ttyname(terminal), ptsname(master)));
}

CASE(lines_are_edited_and_echoed) {
    check_typing("ab\r", "ab\n", "ab\r\n");
    check_typing("ab\177c\n", "ac\n", "ab\b \bc\r\n");
    check_typing("a\1\177\n", "a\n", "a^A\b \b\b \b\r\n");
    check_typing("abcde\t\177\n", "abcde\n", "abcde\t\b\b\b\r\n");
    check_typing("a bc \27\n", "a \n", "a bc \b \b\b \b\b \b\r\n");
    check_typing("ab\25c\n", "c\n", "ab\b \b\b \bc\r\n");
    check_typing("\26\3\n", "\3\n", "^\b^C\r\n");
    check_typing("ab\22\n", "ab\n", "ab^R\r\nab\r\n");
    check_typing("ab\4", "ab", "ab");
    check_typing("\4", "", "");
}

CASE(a_read_takes_at_most_one_line) {
    open_pair();
    put(master, "one\ntwo\nthree");
    char byte;
    EXPECT(read(terminal, &byte, 1), 1);
    EXPECT_STR(get(terminal), "ne\n");
    EXPECT(unread(terminal), 4);
    EXPECT_STR(get(terminal), "two\n");
    EXPECT(ready(terminal), POLLOUT);
    adjust(ICANON, 0, 1, 0);
    EXPECT_STR(get(terminal), "three");
}

CASE(vmin_and_vtime_end_a_read) {
    open_pair();
    adjust(ICANON | ECHO, 0, 0, 0);
    EXPECT_STR(get(terminal), "");
    adjust(0, 0, 0, 1);
    EXPECT_STR(get(terminal), "");
    adjust(0, 0, 3, 1);
    put(master, "a");
    EXPECT_STR(get(terminal), "a");
    adjust(0, 0, 3, 0);
    put(master, "ab");
    pid_t child = ONCE_BLOCKED(put(master, "c"));
    EXPECT_STR(get(terminal), "abc");
    EXITS(child, 0);
    put(master, "x");
    OK(tcflush(terminal, TCIFLUSH));
    OK(fcntl(terminal, F_SETFL, O_NONBLOCK));
    FAILS(read(terminal, &(char){0}, 1), EAGAIN);
}

CASE(much_data_passes_both_ways) {
    open_pair();
    struct termios settings;
    MUST(tcgetattr(terminal, &settings));
    cfmakeraw(&settings);
    MUST(tcsetattr(terminal, TCSAFLUSH, &settings));
    static char sent[300000], received[sizeof sent];
    for (size_t at = 0; at < sizeof sent; at++) sent[at] = at % 253;
    for (int way = 0; way < 2; way++) {
        pid_t child = SPAWN(REQUIRE(write(way ? master : terminal, sent, sizeof sent) == sizeof sent));
        for (size_t done = 0; done < sizeof sent;)
            done += MUST(read(way ? terminal : master, received + done, sizeof sent - done));
        CHECK(!memcmp(sent, received, sizeof sent));
        EXITS(child, 0);
    }
}

CASE(each_side_sees_the_other_close) {
    open_pair();
    put(terminal, "last");
    close(terminal);
    EXPECT_STR(get(master), "last");
    FAILS(read(master, &(char){0}, 1), EIO);
    EXPECT(ready(master), POLLOUT | POLLHUP);
    open_pair();
    close(master);
    EXPECT_STR(get(terminal), "");
    FAILS(write(terminal, "", 1), EIO);
    FAILS(tcgetattr(terminal, &(struct termios){0}), EIO);
    EXPECT(ready(terminal), POLLIN | POLLOUT | POLLERR | POLLHUP);
}

static void take_terminal(void) {
    close(master);
    MUST(setsid());
    MUST(ioctl(terminal, TIOCSCTTY, 0));
}

CASE(a_session_leader_gets_a_controlling_terminal) {
    open_pair();
    char *name = ptsname(master);
    FAILS(ioctl(terminal, TIOCSCTTY, 0), EPERM);
    EXITS(SPAWN({
              MUST(setsid());
              OK(open(name, O_RDWR | O_NOCTTY));
              FAILS(open("/dev/tty", O_RDWR), ENXIO);
              OK(open(name, O_RDWR));
              EXPECT(tcgetsid(terminal), getpid());
              EXPECT(tcgetpgrp(master), getpid());
              put(OK(open("/dev/tty", O_RDWR)), "mine");
              FAILS(tcsetpgrp(terminal, getpgid(getppid())), EPERM);
              catch(SIGHUP, 0);
              catch(SIGWINCH, 0);
              OK(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 7}));
              OK(ioctl(master, TIOCSWINSZ, &(struct winsize){.ws_row = 7}));
              EXPECT(caught, 1);
              OK(ioctl(terminal, TIOCNOTTY));
              EXPECT(caught, 2);
              FAILS(open("/dev/tty", O_RDWR), ENXIO);
          }),
          0);
    EXPECT_STR(screen(), "mine");
}

CASE(keys_and_hang_ups_become_signals) {
    struct baton started = baton_new();
    open_pair();
    pid_t child = SPAWN(take_terminal(); baton_pass(started); pause());
    baton_take(started);
    put(master, "\3");
    KILLED(child, SIGINT);
    open_pair();
    child = SPAWN(take_terminal(); baton_pass(started); pause());
    baton_take(started);
    close(master);
    KILLED(child, SIGHUP);
}

static int stop_signal(pid_t child) {
    int status;
    MUST(waitpid(child, &status, WUNTRACED));
    return WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
}

CASE(a_background_job_is_stopped) {
    open_pair();
    put(master, "typed\n");
    EXITS(SPAWN({
              take_terminal();
              pid_t job = SPAWN(setpgid(0, 0); put(terminal, "free"); REQUIRE(!strcmp(get(terminal), "typed\n")));
              EXPECT(stop_signal(job), SIGTTIN);
              OK(tcsetpgrp(terminal, job));
              kill(job, SIGCONT);
              EXITS(job, 0);
              // This group is orphaned, so nothing stops it.
              FAILS(read(terminal, &(char){0}, 1), EIO);
              signal(SIGTTOU, SIG_IGN);
              OK(tcsetpgrp(terminal, getpid()));
              signal(SIGTTOU, SIG_DFL);
              adjust(0, TOSTOP, 1, 0);
              job = SPAWN(setpgid(0, 0); put(terminal, "held"));
              EXPECT(stop_signal(job), SIGTTOU);
              kill(job, SIGKILL);
          }),
          0);
}

CASE(the_old_termio_is_a_window_on_the_settings) {
    struct termio old;
    struct termios before, after;
    open_pair();
    MUST(tcgetattr(terminal, &before));
    OK(ioctl(terminal, TCGETA, &old));
    CHECK(old.c_lflag == (before.c_lflag & 0xffff) && old.c_cc[VERASE] == before.c_cc[VERASE]);
    old.c_lflag &= ~ECHO;
    old.c_cc[VINTR] = 'x';
    OK(ioctl(terminal, TCSETAW, &old));
    MUST(tcgetattr(terminal, &after));
    CHECK(after.c_lflag == (before.c_lflag & ~ECHO) && after.c_cc[VINTR] == 'x');
    CHECK(after.c_cc[VSUSP] == before.c_cc[VSUSP]);
    FAILS(ioctl(terminal, TCSETA, BAD), EFAULT);
    OK(ioctl(terminal, TIOCGLCKTRMIOS, &after));
    EXPECT(after.c_lflag, 0);
}
