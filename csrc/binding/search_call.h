// Turns the Python arguments of top-k and rank into their problems.
#pragma once

#include <cmath>
#include <vector>

#include "binding/broadcast_call.h"
#include "binding/tables.h"
#include "core/search.h"

namespace boxkernels {

// From (items, float64 or not, τ, ν, gumbel_shift, order, bounds).
inline Catalogue read_catalogue(const py::tuple& fields) {
  const int64_t dims = TensorView(fields[0]).size(2);
  return {fields[1].cast<bool>() ? Dtype::kFloat64 : Dtype::kFloat32,
          dims,
          read_table(fields[0]),
          read_temperatures(fields[2], fields[3], fields[4].cast<bool>(), dims),
          elements_of<int64_t>(fields[5]),
          elements_of(fields[6])};
}

inline double headroom(const Query& query) {
  if (query.kind() != QueryKind::kGeneral) return 0;
  double positive = std::max(query.constant(), 0);
  for (Term term = query.first_term(); query.holds(term); term = term.next()) {
    positive += std::max(term.coefficient(), 0);
  }
  return std::log(positive + 1e-3);
}

// Defines module.prepare and module.search, which call the like-named (problem, a tensor on its
// device).
template <class Prepare, class Search>
void define_search(py::module_& module, Prepare prepare, Search search) {
  module.def("prepare", [prepare](const py::tuple& catalogue) {
    prepare(read_catalogue(catalogue), catalogue[0]);
  });
  // `results` receives the indices for top-k, or the ranks if there are `targets`.
  module.def("search", [search](const py::tuple& catalogue, const py::tuple& leaf_tensors,
                                const py::bytes& program, bool float64, py::handle mask_for_all,
                                py::handle mask_per_query, py::handle keys, py::handle bias,
                                py::handle targets, py::handle log_scores, py::handle results) {
    std::vector<Table> leaves;
    for (py::handle leaf : leaf_tensors) leaves.push_back(read_table(leaf));
    const Query query = read_query(program);
    const TensorView shape(results);
    const bool ranking = !targets.is_none();
    int64_t* const output = elements_of<int64_t>(results);
    search(
        SearchProblem{read_catalogue(catalogue),
                      float64 ? Dtype::kFloat64 : Dtype::kFloat32,
                      query,
                      headroom(query),
                      shape.size(0),
                      static_cast<int>(leaves.size()),
                      leaves.data(),
                      {elements_of<bool>(mask_for_all), elements_of<bool>(mask_per_query),
                       elements_of<int64_t>(keys), keys.is_none() ? 0 : TensorView(keys).size(0)},
                      elements_of<char>(bias),
                      bias.is_none() ? 0 : TensorView(bias).stride(0) * (float64 ? 8 : 4),
                      ranking ? 0 : shape.size(1),
                      elements_of(log_scores),
                      ranking ? nullptr : output,
                      elements_of<int64_t>(targets),
                      ranking ? output : nullptr},
        results);
  });
}

}  // namespace boxkernels
