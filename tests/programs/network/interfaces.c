// Listing interfaces. Only `lo` is the same on every machine.
// also: net
#include "network.h"

#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>

CASE(getifaddrs_lists_loopback) {
    struct ifaddrs *list;
    OK(getifaddrs(&list));
    int found = 0;
    for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        if (strcmp(entry->ifa_name, "lo") || entry->ifa_addr->sa_family == AF_PACKET) continue;
        const char *host = host_of(*(union address *)entry->ifa_addr);
        if (strcmp(host, "127.0.0.1") && strcmp(host, "::1")) continue;
        say("%s has flags %#x", host, entry->ifa_flags);
        say("and mask %s", host_of(*(union address *)entry->ifa_netmask));
        found++;
    }
    EXPECT(found, 2);
}

CASE(names_and_numbers) {
    EXPECT(if_nametoindex("lo"), 1);
    EXPECT(if_nametoindex("no-such"), 0);
    EXPECT_STR(if_indextoname(1, (char[IF_NAMESIZE]){0}), "lo");
    EXPECT_STR(if_nameindex()[0].if_name, "lo");
}

CASE(requests_describe_loopback) {
    int fd = socket_for("0.0.0.0", SOCK_DGRAM);
    struct ifreq request = {.ifr_name = "lo"}, entries[64];
    OK(ioctl(fd, SIOCGIFFLAGS, &request));
    EXPECT(request.ifr_flags, IFF_UP | IFF_LOOPBACK | IFF_RUNNING);
    OK(ioctl(fd, SIOCGIFMTU, &request));
    EXPECT(request.ifr_mtu, 65536);
    OK(ioctl(fd, SIOCGIFNETMASK, &request));
    EXPECT_STR(host_of((union address){.any = request.ifr_netmask}), "255.0.0.0");
    FAILS(ioctl(fd, SIOCGIFADDR, &(struct ifreq){.ifr_name = "no-such"}), ENODEV);
    FAILS(ioctl(fd, SIOCGIFADDR, BAD), EFAULT);
    struct ifconf list = {.ifc_len = sizeof entries[0] + 1, .ifc_req = entries};
    OK(ioctl(fd, SIOCGIFCONF, &list));
    EXPECT(list.ifc_len, sizeof entries[0]);
    EXPECT_STR(entries[0].ifr_name, "lo");
    EXPECT_STR(host_of((union address){.any = entries[0].ifr_addr}), "127.0.0.1");
}

// Asks about one interface, and gives the type of the reply, or the error in it.
static int ask_for_link(int fd, int index) {
    static struct {
        struct nlmsghdr header;
        union {
            struct ifinfomsg link;
            int error;
            char rest[8192];
        };
    } message;
    message.header = (struct nlmsghdr){NLMSG_LENGTH(sizeof message.link), RTM_GETLINK, NLM_F_REQUEST, 77, 0};
    message.link = (struct ifinfomsg){.ifi_index = index};
    MUST(send(fd, &message, message.header.nlmsg_len, 0));
    MUST(recv(fd, &message, sizeof message, 0));
    REQUIRE(message.header.nlmsg_seq == 77);
    return message.header.nlmsg_type == NLMSG_ERROR ? message.error : message.header.nlmsg_type;
}

CASE(netlink_answers_for_one_link) {
    int fd = OK(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
    EXPECT(ask_for_link(fd, 1), RTM_NEWLINK);
    EXPECT(ask_for_link(fd, INT_MAX), -ENODEV);
    EXPECT_STR(received(fd, MSG_DONTWAIT), "EAGAIN");
    struct sockaddr_nl own;
    OK(getsockname(fd, (struct sockaddr *)&own, &(socklen_t){sizeof own}));
    FAILS(bind(MUST(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)), (struct sockaddr *)&own, sizeof own), EADDRINUSE);
    FAILS(socket(AF_NETLINK, SOCK_STREAM, NETLINK_ROUTE), ESOCKTNOSUPPORT);
}

CASE(proc_lists_the_loopback_address) {
    CHECK(strstr(read_file("/proc/net/if_inet6"), "00000000000000000000000000000001 01 80 10 80       lo\n"));
}
