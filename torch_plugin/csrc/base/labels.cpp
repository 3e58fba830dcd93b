#include "base/labels.h"

#include <utility>

namespace treering {

Labels &thread_labels() {
    thread_local Labels *current = nullptr;
    struct Owner {
        ~Owner() {
            delete std::exchange(current, nullptr);
        }
    };
    if (current == nullptr) {
        current = new Labels();
        thread_local const Owner owner;
    }
    return *current;
}

}  // namespace treering
