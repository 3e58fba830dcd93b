// A Unix socket that carries whole values, each with a file descriptor if need be.
//
// Names are in the abstract namespace, so that a killed process leaves no file behind.
#pragma once

#include <ctime>
#include <string>

namespace treering {

// Describes errno.
std::string system_error_text();

class LocalSocket {
  public:
    // A send or a receive that takes longer than `patience_seconds` throws.
    explicit LocalSocket(time_t patience_seconds);
    // Waits for the next connection to a listener.
    static LocalSocket accept(int listener, time_t patience_seconds);
    LocalSocket(const LocalSocket &) = delete;
    LocalSocket &operator=(const LocalSocket &) = delete;
    ~LocalSocket();

    // Returns the descriptor of a new listener, or -1 with errno set.
    static int listen(const std::string &name);
    // False, with errno set, if nobody listens there.
    bool connect(const std::string &name) const;
    bool peer_is_same_user() const;

    template <typename Value>
    void send(Value value, int attached = -1) const {
        send_bytes(&value, sizeof value, attached);
    }

    template <typename Value>
    Value receive(int *attached = nullptr) const {
        Value value{};
        receive_bytes(&value, sizeof value, attached);
        return value;
    }

  private:
    LocalSocket(int descriptor, time_t patience_seconds);
    void send_bytes(void *bytes, size_t size_bytes, int attached) const;
    void receive_bytes(void *bytes, size_t size_bytes, int *attached) const;

    int descriptor_;
};

}  // namespace treering
