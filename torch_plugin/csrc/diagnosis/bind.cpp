// The native half of treering.diagnosis, as Python sees it.
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "diagnosis/bind.h"
#include "diagnosis/census.h"
#include "diagnosis/frames.h"
#include "diagnosis/out_of_memory_note.h"
#include "diagnosis/reach.h"
#include "diagnosis/sigterm.h"
#include "diagnosis/site_table.h"
#include "diagnosis/taps.h"

namespace treering {
namespace {

namespace py = pybind11;

py::object steal_or_throw(PyObject *object) {
    if (object == nullptr) {
        throw py::error_already_set();
    }
    return py::reinterpret_steal<py::object>(object);
}

// Not through a codec, which would refuse the surrogates of a file name that is not UTF-8.
py::object to_str(const std::u32string &points) {
    return steal_or_throw(PyUnicode_FromKindAndData(PyUnicode_4BYTE_KIND, points.data(),
                                                    static_cast<Py_ssize_t>(points.size())));
}

py::tuple to_tuple(const SourceLine &line) {
    return py::make_tuple(to_str(line.file), line.line, to_str(line.function));
}

std::vector<PyObject *> borrow_all(const py::list &objects) {
    PyObject **items = PySequence_Fast_ITEMS(objects.ptr());
    return {items, items + objects.size()};
}

// Returns the objects and their parents, as two lists.
//
// Another thread may be building a tuple, which fails if anything else refers to it. So the list of
// all objects lives only while this call holds the GIL, and such a tuple is never returned.
py::tuple reach_from(const std::vector<py::list> &tiers, const py::list &barriers,
                     const std::vector<py::type> &wanted, const py::object &get_objects) {
    py::list everything = get_objects.is_none() ? py::list() : py::list(get_objects());
    ReachQuery query{{}, borrow_all(barriers), {}, borrow_all(everything)};
    for (const py::list &tier : tiers) {
        query.tiers.push_back(borrow_all(tier));
    }
    for (const py::type &type : wanted) {
        query.wanted.push_back(reinterpret_cast<PyTypeObject *>(type.ptr()));
    }
    // References come first: making a list can start the collector, which frees garbage.
    std::vector<py::object> objects;
    std::vector<std::ptrdiff_t> parents;
    for (const Reached &entry : reach(query)) {
        bool is_unnamed = entry.parent < -static_cast<std::ptrdiff_t>(tiers.size());
        objects.push_back(is_unnamed && PyTuple_CheckExact(entry.object)
                              ? py::tuple()
                              : py::reinterpret_borrow<py::object>(entry.object));
        parents.push_back(entry.parent);
    }
    return py::make_tuple(objects, parents);
}

py::object frame_locals(py::handle frame) {
    if (!PyFrame_Check(frame.ptr())) {
        throw py::type_error("expected a frame");
    }
    return steal_or_throw(copy_locals(reinterpret_cast<PyFrameObject *>(frame.ptr())));
}

void bind_site_table(py::module_ &module) {
    module.def("start_recording_sites", [](const std::vector<std::pair<py::str, int>> &rules) {
        CodeOwnerRules converted;
        for (const auto &[fragment, owner] : rules) {
            converted.emplace_back(code_points(fragment.ptr()), static_cast<CodeOwner>(owner));
        }
        start_recording_sites(std::move(converted));
    });
    module.def("stop_recording_sites", stop_recording_sites);
    module.def("describe_site", [](uint32_t site) {
        auto [user, innermost] = describe_site(site);
        return py::make_tuple(to_tuple(user), to_tuple(innermost));
    });
}

void bind_taps(py::module_ &module) {
    module.def("set_tap_listener", [](const py::object &listener, const py::object &set_frame) {
        set_tap_listener(listener.is_none() ? nullptr : listener.ptr(), set_frame.ptr());
    });
    module.def("tap_function", [](const py::object &function, int signal) {
        if (PyFunction_Check(function.ptr())) {
            tap_function(reinterpret_cast<PyFunctionObject *>(function.ptr()),
                         static_cast<Signal>(signal));
        }
    });
    module.def("tap_exception", [](const py::type &type) {
        tap_exception(reinterpret_cast<PyTypeObject *>(type.ptr()));
    });
}

void bind_census(py::module_ &module) {
    py::class_<Census>(module, "Census")
        .def(py::init([](uintptr_t address) {
            auto *ledger = reinterpret_cast<treering_ledger *>(address);
            follow_ledger(ledger);
            return Census(ledger);
        }))
        // The ledger's lock may be held by a thread that is waiting for the device.
        .def("take", &Census::take, py::call_guard<py::gil_scoped_release>())
        .def("changes", &Census::changes)
        .def("bands", &Census::bands)
        .def("sample", &Census::sample);
    module.def("take_out_of_memory_note", take_out_of_memory_note);
}

}  // namespace

void bind_diagnosis(py::module_ &module) {
    bind_site_table(module);
    bind_taps(module);
    bind_census(module);
    module.def("reach", reach_from);
    module.def("frame_locals", frame_locals);
    module.def("bound_sigterm_delay", bound_sigterm_delay);
}

}  // namespace treering
