#include "site_table.h"

#include <treering/ledger.h>

#include <array>
#include <map>
#include <mutex>
#include <new>

#include "../sites.h"
#include "frames.h"

namespace treering {
namespace {

// The caches cannot hold references without the GIL, so an address may come back as other code.
// They therefore compare more than the code's own address.
struct CodeIdentity {
    const void *code = nullptr;
    const void *file = nullptr;
    int first_line = 0;

    static CodeIdentity of(const PyCodeObject *code) {
        return {code, code->co_filename, code->co_firstlineno};
    }
    bool operator==(const CodeIdentity &other) const {
        return code == other.code && file == other.file && first_line == other.first_line;
    }
};

size_t slot_of(const void *code, size_t salt, size_t slot_count) {
    constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    return ((reinterpret_cast<uintptr_t>(code) + salt) * kGoldenRatio >> 32) % slot_count;
}

SourceLine source_line(const CodePoint &point) {
    return {code_points(point.code->co_filename), code_points(point.code->co_name), point.line()};
}

class SiteTable {
  public:
    void set_rules(AuthorRules rules) {
        std::lock_guard lock(mutex_);
        rules_ = std::move(rules);
        authors_.fill({});
    }

    uint32_t find() {
        std::lock_guard lock(mutex_);
        CodePoint innermost;
        CodePoint chosen;
        Author best = Author::kRuntime;
        walk_stack([&](const CodePoint &point) {
            if (innermost.code == nullptr) {
                innermost = chosen = point;
            }
            if (Author author = author_of(point.code); author > best) {
                best = author;
                chosen = point;
            }
            return best != Author::kUser;
        });
        if (innermost.code == nullptr || (best != Author::kUser && backward_site_ != 0)) {
            return backward_site_;
        }
        return site_of(chosen, innermost);
    }

    void set_backward_site(uint32_t site) {
        std::lock_guard lock(mutex_);
        backward_site_ = site;
    }

    SiteLines describe(uint32_t site) {
        std::lock_guard lock(mutex_);
        return site == 0 || site > lines_.size() ? SiteLines{} : *lines_[site - 1];
    }

  private:
    struct KnownAuthor {
        CodeIdentity code;
        Author author = Author::kUser;
    };
    struct KnownSite {
        CodeIdentity user_code, inner_code;
        int user_instruction = 0, inner_instruction = 0;
        uint32_t site = 0;
    };

    Author author_of(PyCodeObject *code) {
        KnownAuthor &known = authors_[slot_of(code, 0, authors_.size())];
        if (!(known.code == CodeIdentity::of(code))) {
            known = {CodeIdentity::of(code), apply_rules(code_points(code->co_filename))};
        }
        return known.author;
    }

    Author apply_rules(const std::u32string &file) const {
        for (const auto &[fragment, author] : rules_) {
            if (file.find(fragment) != std::u32string::npos) {
                return author;
            }
        }
        return Author::kUser;
    }

    uint32_t site_of(const CodePoint &user, const CodePoint &inner) {
        size_t salt = reinterpret_cast<uintptr_t>(user.code) * 31 +
                      static_cast<size_t>(user.instruction) * 8191 + inner.instruction;
        KnownSite &known = sites_[slot_of(inner.code, salt, sites_.size())];
        CodeIdentity user_code = CodeIdentity::of(user.code);
        CodeIdentity inner_code = CodeIdentity::of(inner.code);
        if (!(known.user_code == user_code && known.user_instruction == user.instruction &&
              known.inner_code == inner_code && known.inner_instruction == inner.instruction)) {
            uint32_t site = number({source_line(user), source_line(inner)});
            known = {user_code, inner_code, user.instruction, inner.instruction, site};
        }
        return known.site;
    }

    uint32_t number(SiteLines lines) {
        if (auto known = numbers_.find(lines); known != numbers_.end()) {
            return known->second;
        }
        if (lines_.size() + 1 >= TREERING_MAX_SITES) {
            return 0;
        }
        auto site = static_cast<uint32_t>(lines_.size() + 1);
        lines_.push_back(&numbers_.emplace(std::move(lines), site).first->first);
        return site;
    }

    // Guards every member. Its holder waits for nothing else, so any lock may be held around it.
    std::mutex mutex_;
    AuthorRules rules_;
    std::array<KnownAuthor, 2048> authors_;
    std::array<KnownSite, 4096> sites_;
    std::map<SiteLines, uint32_t> numbers_;
    std::vector<const SiteLines *> lines_;  // of site N at index N - 1
    uint32_t backward_site_ = 0;
};

// Never destroyed: other threads may allocate while the process exits.
SiteTable &site_table() {
    static auto *table = new SiteTable;
    return *table;
}

uint32_t find_site() noexcept {
    try {
        return site_table().find();
    } catch (const std::exception &) {
        return 0;
    }
}

}  // namespace

std::u32string code_points(PyObject *text) {
    std::u32string points(PyUnicode_GET_LENGTH(text), U'\0');
    for (size_t index = 0; index < points.size(); index++) {
        points[index] = PyUnicode_READ_CHAR(text, static_cast<Py_ssize_t>(index));
    }
    return points;
}

void start_recording_sites(AuthorRules rules) {
    site_table().set_rules(std::move(rules));
    site_finder = find_site;
}

void stop_recording_sites() {
    site_finder = nullptr;
}

SiteLines describe_site(uint32_t site) {
    return site_table().describe(site);
}

void begin_backward_site() {
    site_table().set_backward_site(current_site());
}

void end_backward_site() {
    site_table().set_backward_site(0);
}

}  // namespace treering
