#include "sharing/local_socket.h"

#include <c10/util/Exception.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstring>
#include <system_error>

namespace treering {
namespace {

struct Envelope {
    Envelope(void *bytes, size_t size_bytes, bool with_descriptor) : data{bytes, size_bytes} {
        message.msg_iov = &data;
        message.msg_iovlen = 1;
        message.msg_control = with_descriptor ? control : nullptr;
        message.msg_controllen = with_descriptor ? sizeof control : 0;
    }
    iovec data;
    alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
    msghdr message = {};
};

sockaddr_un abstract_address(const std::string &name) {
    sockaddr_un address = {AF_UNIX, {}};
    name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
    return address;
}

void expect_whole(ssize_t moved_bytes, size_t size_bytes) {
    TORCH_CHECK(moved_bytes == static_cast<ssize_t>(size_bytes),
                "the process that sent this CUDA tensor stopped answering (",
                moved_bytes < 0 ? system_error_text() : "it hung up",
                "). Keep it running for as long as its tensors are in use.");
}

}  // namespace

std::string system_error_text() {
    return std::generic_category().message(errno);
}

LocalSocket::LocalSocket(int descriptor, time_t patience_seconds) : descriptor_(descriptor) {
    TORCH_CHECK(descriptor >= 0,
                "treering cannot open a socket to share a CUDA tensor: ", system_error_text());
    const timeval patience = {patience_seconds, 0};
    setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
}

LocalSocket::LocalSocket(time_t patience_seconds)
    : LocalSocket(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), patience_seconds) {}

LocalSocket LocalSocket::accept(int listener, time_t patience_seconds) {
    return {accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), patience_seconds};
}

LocalSocket::~LocalSocket() {
    close(descriptor_);
}

int LocalSocket::listen(const std::string &name) {
    const LocalSocket listener(0);
    const sockaddr_un address = abstract_address(name);
    const auto *generic = reinterpret_cast<const sockaddr *>(&address);
    const bool listens = bind(listener.descriptor_, generic, sizeof address) == 0 &&
                         ::listen(listener.descriptor_, SOMAXCONN) == 0;
    return listens ? fcntl(listener.descriptor_, F_DUPFD_CLOEXEC, 0) : -1;
}

bool LocalSocket::connect(const std::string &name) const {
    const sockaddr_un address = abstract_address(name);
    const auto *generic = reinterpret_cast<const sockaddr *>(&address);
    return TEMP_FAILURE_RETRY(::connect(descriptor_, generic, sizeof address)) == 0;
}

bool LocalSocket::peer_is_same_user() const {
    ucred peer = {};
    socklen_t peer_bytes = sizeof peer;
    return getsockopt(descriptor_, SOL_SOCKET, SO_PEERCRED, &peer, &peer_bytes) == 0 &&
           peer.uid == geteuid();
}

void LocalSocket::send_bytes(void *bytes, size_t size_bytes, int attached) const {
    Envelope envelope(bytes, size_bytes, attached >= 0);
    if (cmsghdr *control = CMSG_FIRSTHDR(&envelope.message)) {
        control->cmsg_len = CMSG_LEN(sizeof attached);
        control->cmsg_level = SOL_SOCKET;
        control->cmsg_type = SCM_RIGHTS;
        std::memcpy(CMSG_DATA(control), &attached, sizeof attached);
    }
    expect_whole(TEMP_FAILURE_RETRY(sendmsg(descriptor_, &envelope.message, MSG_NOSIGNAL)),
                 size_bytes);
}

void LocalSocket::receive_bytes(void *bytes, size_t size_bytes, int *attached) const {
    Envelope envelope(bytes, size_bytes, attached != nullptr);
    expect_whole(TEMP_FAILURE_RETRY(recvmsg(descriptor_, &envelope.message, MSG_CMSG_CLOEXEC)),
                 size_bytes);
    if (attached != nullptr) {
        const cmsghdr *control = CMSG_FIRSTHDR(&envelope.message);
        TORCH_CHECK(control != nullptr && control->cmsg_len == CMSG_LEN(sizeof *attached),
                    "receiving a CUDA tensor takes one open file for each of its pages, and "
                    "this process has too few. Raise the limit with `ulimit -n`.");
        std::memcpy(attached, CMSG_DATA(control), sizeof *attached);
    }
}

}  // namespace treering
