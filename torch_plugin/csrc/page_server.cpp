#include "page_server.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <system_error>
#include <thread>
#include <utility>

#include "core.h"

namespace treering::page_server {
namespace {

// A reply is a header, then one message for each page with its size and descriptor.
struct Header {
    uint64_t page_count;
    char error[248];  // empty on success
};

constexpr time_t kReceiverPatienceSeconds = 300;  // the sender may be waiting for its device
constexpr time_t kSenderPatienceSeconds = 30;

int listening_socket = -1;

std::string system_error_text() {
    return std::generic_category().message(errno);
}

class Socket {
  public:
    Socket(int descriptor, time_t patience_seconds) : descriptor_(descriptor) {
        TORCH_CHECK(descriptor >= 0,
                    "treering cannot open a socket to share a CUDA tensor: ", system_error_text());
        const timeval patience = {patience_seconds, 0};
        setsockopt(descriptor, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
        setsockopt(descriptor, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    }
    Socket(const Socket &) = delete;
    Socket &operator=(const Socket &) = delete;
    ~Socket() {
        close(descriptor_);
    }

    int get() const {
        return descriptor_;
    }

    template <typename Value>
    void send(Value value, int attached = -1) const {
        Envelope envelope(&value, sizeof value, attached >= 0);
        if (attached >= 0) {
            cmsghdr *control = CMSG_FIRSTHDR(&envelope.message);
            control->cmsg_len = CMSG_LEN(sizeof attached);
            control->cmsg_level = SOL_SOCKET;
            control->cmsg_type = SCM_RIGHTS;
            std::memcpy(CMSG_DATA(control), &attached, sizeof attached);
        }
        expect(TEMP_FAILURE_RETRY(sendmsg(descriptor_, &envelope.message, MSG_NOSIGNAL)),
               sizeof value);
    }

    template <typename Value>
    Value receive(int *attached = nullptr) const {
        Value value{};
        Envelope envelope(&value, sizeof value, attached != nullptr);
        expect(TEMP_FAILURE_RETRY(recvmsg(descriptor_, &envelope.message, MSG_CMSG_CLOEXEC)),
               sizeof value);
        if (attached != nullptr) {
            const cmsghdr *control = CMSG_FIRSTHDR(&envelope.message);
            TORCH_CHECK(control != nullptr && control->cmsg_len == CMSG_LEN(sizeof *attached),
                        "receiving a CUDA tensor takes one open file for each of its pages, and "
                        "this process has too few. Raise the limit with `ulimit -n`.");
            std::memcpy(attached, CMSG_DATA(control), sizeof *attached);
        }
        return value;
    }

  private:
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

    static void expect(ssize_t moved_bytes, size_t size_bytes) {
        TORCH_CHECK(moved_bytes == static_cast<ssize_t>(size_bytes),
                    "the process that sent this CUDA tensor stopped answering (",
                    moved_bytes < 0 ? system_error_text() : "it hung up",
                    "). Keep it running for as long as its tensors are in use.");
    }

    int descriptor_;
};

int open_socket() {
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
}

// In the abstract namespace, so that a killed process leaves no file behind.
sockaddr_un address_of(const Token &server) {
    sockaddr_un address = {AF_UNIX, "\0treering-"};
    char *end = address.sun_path + 1 + std::strlen(address.sun_path + 1);
    for (const unsigned char byte : server) {
        end += std::snprintf(end, 3, "%02x", byte);
    }
    return address;
}

Token random_token() {
    Token token;
    TORCH_CHECK(getentropy(token.data(), token.size()) == 0,
                "treering cannot draw a secret to share a CUDA tensor: ", system_error_text());
    return token;
}

// A block of many GiB has more pages than the usual soft limit allows descriptors.
void make_room_for(size_t descriptor_count) {
    rlimit limit = {};
    if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && descriptor_count > limit.rlim_cur / 4) {
        limit.rlim_cur = limit.rlim_max;
        setrlimit(RLIMIT_NOFILE, &limit);
    }
}

// Returns why not, or nothing.
std::string export_pages(const Ticket &ticket, Pages &pages) {
    const auto *pointer = reinterpret_cast<const void *>(ticket.address);
    int device = 0;
    treering_span block;
    if (treering_find(core, pointer, &device, &block) != TREERING_OK ||
        block.address != ticket.address || block.size_bytes != ticket.size_bytes) {
        return "the sender has freed it";
    }
    std::vector<treering_shared_page> list;
    size_t page_count = 0;
    size_t offset_bytes = 0;
    do {
        list.resize(page_count);
        make_room_for(page_count);
        if (treering_export(core, pointer, list.data(), list.size(), &page_count, &offset_bytes) !=
            TREERING_OK) {
            return treering_last_error();
        }
    } while (page_count > list.size());
    list.resize(page_count);
    pages.list = std::move(list);
    return {};
}

void answer(const Socket &client, const Token &secret) {
    ucred peer = {};
    socklen_t peer_bytes = sizeof peer;
    const bool same_user =
        getsockopt(client.get(), SOL_SOCKET, SO_PEERCRED, &peer, &peer_bytes) == 0 &&
        peer.uid == geteuid();
    if (!same_user) {
        return;
    }
    const auto ticket = client.receive<Ticket>();
    Pages pages;
    const std::string error =
        ticket.secret == secret ? export_pages(ticket, pages) : "its handle is damaged";
    Header header = {pages.list.size(), {}};
    error.copy(header.error, sizeof header.error - 1);
    client.send(header);
    for (const treering_shared_page &page : pages.list) {
        client.send(page.size_bytes, page.descriptor);
    }
}

void serve(int listener, const Token &secret) {
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);  // Ctrl-C must interrupt the main thread
    for (;;) {
        try {
            answer({accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), kSenderPatienceSeconds},
                   secret);
        } catch (const std::exception &) {
            // That receiver reports its own error. If descriptors ran out, let some be closed.
            std::this_thread::sleep_for(std::chrono::milliseconds(10));
        }
    }
}

Ticket start_server() {
    const Ticket blank = {random_token(), random_token(), 0, 0};
    const sockaddr_un address = address_of(blank.server);
    const Socket listener(open_socket(), 0);
    if (bind(listener.get(), reinterpret_cast<const sockaddr *>(&address), sizeof address) == 0 &&
        listen(listener.get(), SOMAXCONN) == 0) {
        listening_socket = fcntl(listener.get(), F_DUPFD_CLOEXEC, 0);
    }
    TORCH_CHECK(listening_socket >= 0,
                "treering cannot listen on a Unix socket to share a CUDA tensor (",
                system_error_text(), "). Allocate the tensor in treering.legacy_ipc_pool().");
    std::thread(serve, listening_socket, blank.secret).detach();
    return blank;
}

}  // namespace

Pages::~Pages() {
    for (const treering_shared_page &page : list) {
        close(page.descriptor);
    }
}

Ticket issue(uint64_t address, uint64_t size_bytes) {
    static const Ticket blank = start_server();
    return {blank.server, blank.secret, address, size_bytes};
}

void redeem(const Ticket &ticket, Pages &pages) {
    const Socket server(open_socket(), kReceiverPatienceSeconds);
    const sockaddr_un address = address_of(ticket.server);
    TORCH_CHECK(
        TEMP_FAILURE_RETRY(connect(server.get(), reinterpret_cast<const sockaddr *>(&address),
                                   sizeof address)) == 0,
        "the process that sent this CUDA tensor has exited, or is in another network "
        "namespace (",
        system_error_text(), "). Keep it running for as long as its tensors are in use.");
    server.send(ticket);
    auto header = server.receive<Header>();
    header.error[sizeof header.error - 1] = '\0';
    TORCH_CHECK(header.error[0] == '\0', "cannot receive this CUDA tensor: ", header.error);
    make_room_for(header.page_count);
    while (pages.list.size() < header.page_count) {
        treering_shared_page page = {-1, 0};
        page.size_bytes = server.receive<size_t>(&page.descriptor);
        pages.list.push_back(page);
    }
}

void close_after_fork() {
    if (listening_socket >= 0) {
        close(std::exchange(listening_socket, -1));
    }
}

}  // namespace treering::page_server
