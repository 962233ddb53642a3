// Turns the Python arguments of the sampled losses into a `LossProblem`.
#pragma once

#include "binding/constants.h"
#include "binding/tables.h"

namespace boxkernels {

// Defines module.sampled_loss, which calls run(problem, a tensor on its device). Given `upstream`,
// it is the backward pass. `negative_weight` is a number, or a float64 scalar on a GPU.
template <class Run>
void define_sampled_loss(py::module_& module, Run run) {
  const auto call = [run](int loss, py::handle negative_weight, py::handle query_table,
                          py::handle item_table, py::handle query_ids, py::handle item_ids,
                          py::handle tau, py::handle nu, bool gumbel_shift, py::handle slopes,
                          py::handle losses, py::handle upstream, py::handle query_sink,
                          py::handle item_sink, py::handle temperature_sink, bool sparse) {
    const TensorView pairs(slopes);
    const bool weight_is_number = PyFloat_Check(negative_weight.ptr());
    LossProblem problem{};
    problem.objective = {read_enum(kLosses, loss, "loss"), pairs.size(1),
                         weight_is_number ? negative_weight.cast<double>() : 0};
    if (!weight_is_number) problem.negative_weight = elements_of<double>(negative_weight);
    problem.precision = pairs.dtype();
    problem.rows = pairs.size(0);
    problem.dims = TensorView(item_table).size(2);
    require(TensorView(query_table).size(2) == problem.dims, "the tables must have one D");
    problem.queries = read_table(query_table, query_sink);
    problem.items = read_table(item_table, item_sink);
    problem.sparse = sparse;
    problem.query_ids = elements_of<int64_t>(query_ids);
    problem.item_ids = elements_of<int64_t>(item_ids);
    problem.temperatures = read_temperatures(tau, nu, gumbel_shift, problem.dims);
    problem.losses = elements_of(losses);
    problem.slopes = pairs.data();
    problem.upstream = elements_of(upstream);
    problem.temperature_gradient = elements_of(temperature_sink);
    run(problem, slopes);
  };
  module.def("sampled_loss", call, py::kw_only(), "loss"_a, "negative_weight"_a, "query_table"_a,
             "item_table"_a, "query_ids"_a, "item_ids"_a, "tau"_a, "nu"_a, "gumbel_shift"_a,
             "slopes"_a, "losses"_a = py::none(), "upstream"_a = py::none(),
             "query_sink"_a = py::none(), "item_sink"_a = py::none(),
             "temperature_sink"_a = py::none(), "sparse"_a = false);
}

}  // namespace boxkernels
