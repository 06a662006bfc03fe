/* The guest's two interfaces. The sandbox has the first. The second is the init's link to the
 * server, and goes into a namespace that no command is in. server/runtime/microvm/links.py has the
 * same addresses. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "vm.h"

#define GATEWAY "169.254.0.22"
#define LINK_ADDRESS "169.254.1.2"
#define NETMASK "255.255.255.252"
#define WHAT "set up its network"

static void set_address(struct sockaddr *target, const char *address) {
    *(struct sockaddr_in *)target = (struct sockaddr_in){AF_INET, 0, {inet_addr(address)}, {0}};
}

static void bring_up(const char *name, const char *address, const char *gateway) {
    int fd = vm_must(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), WHAT);
    struct ifreq request = {0};
    snprintf(request.ifr_name, sizeof request.ifr_name, "%s", name);
    if (address) {
        char ipv6[80]; /* none is carried, and its chatter would wake an idle guest */
        snprintf(ipv6, sizeof ipv6, "/proc/sys/net/ipv6/conf/%s/disable_ipv6", name);
        vm_write(ipv6, "1");
        set_address(&request.ifr_addr, address);
        vm_must(ioctl(fd, SIOCSIFADDR, &request), WHAT);
        set_address(&request.ifr_netmask, NETMASK);
        vm_must(ioctl(fd, SIOCSIFNETMASK, &request), WHAT);
    }
    request.ifr_flags = IFF_UP | IFF_MULTICAST;
    vm_must(ioctl(fd, SIOCSIFFLAGS, &request), WHAT);
    if (gateway) {
        struct rtentry route = {.rt_flags = RTF_UP | RTF_GATEWAY};
        set_address(&route.rt_dst, "0.0.0.0");
        set_address(&route.rt_genmask, "0.0.0.0");
        set_address(&route.rt_gateway, gateway);
        vm_must(ioctl(fd, SIOCADDRT, &route), WHAT);
    }
    close(fd);
}

static void take_link(void) {
    struct {
        struct nlmsghdr header;
        struct ifinfomsg link;
        struct rtattr attribute;
        uint32_t pid;
    } request = {
        {.nlmsg_len = sizeof request, .nlmsg_type = RTM_SETLINK, .nlmsg_flags = NLM_F_REQUEST},
        {.ifi_index = (int)if_nametoindex("eth1")},
        {RTA_LENGTH(sizeof request.pid), IFLA_NET_NS_PID},
        1,
    };
    int fd = vm_must(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE), WHAT);
    vm_must(unshare(CLONE_NEWNET), WHAT);
    vm_must((int)send(fd, &request, sizeof request, 0), WHAT);
    close(fd);
}

void vm_configure_network(void) {
    vm_network = vm_must(open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC), WHAT);
    vm_must(vm_write("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0"), WHAT);
    bring_up("lo", NULL, NULL);
    bring_up("eth0", VM_OWN_ADDRESS, GATEWAY);
    take_link();
    bring_up("eth1", LINK_ADDRESS, NULL);
}

int vm_listen(int type, int port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons((uint16_t)port)};
    int fd = vm_must(socket(AF_INET, type | SOCK_CLOEXEC, 0), WHAT), on = 1;
    vm_must(bind(fd, (struct sockaddr *)&address, sizeof address), WHAT);
    if (type != SOCK_DGRAM) {
        vm_must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), WHAT);
        vm_must(listen(fd, 1024), WHAT);
    }
    return fd;
}
