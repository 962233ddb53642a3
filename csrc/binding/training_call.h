// Turns the Python arguments of the losses and the trainer into their problems.
#pragma once

#include "binding/tables.h"
#include "core/training.h"

namespace boxkernels {

// Defines module.sampled_loss, which calls run(problem, a tensor on its device).
template <class Run>
void define_sampled_loss(py::module_& module, Run run) {
  module.def("sampled_loss",
             [run](int loss, double negative_weight, py::handle query_table, py::handle item_table,
                   py::handle query_ids, py::handle item_ids, py::handle tau, py::handle nu,
                   bool gumbel_shift, py::handle losses, py::handle slopes, py::handle upstream,
                   py::handle query_sink, py::handle item_sink, bool sparse,
                   py::handle temperature_gradient) {
               const TensorView pairs(slopes);
               const int64_t dims = TensorView(item_table).size(2);
               run(LossProblem{{static_cast<Loss>(loss), pairs.size(1), negative_weight},
                               pairs.dtype(),
                               pairs.size(0),
                               dims,
                               read_table(query_table, query_sink),
                               read_table(item_table, item_sink),
                               sparse,
                               elements_of<int64_t>(query_ids),
                               elements_of<int64_t>(item_ids),
                               read_temperatures(tau, nu, gumbel_shift, dims),
                               elements_of(losses),
                               pairs.data(),
                               elements_of(upstream),
                               elements_of(temperature_gradient)},
                   slopes);
             });
}

// Defines module.train, which calls run(problem, a tensor on its device).
template <class Run>
void define_train(py::module_& module, Run run) {
  module.def("train",
             [run](int loss, int64_t negatives, double negative_weight, py::handle query_table,
                   py::handle query_moments, py::handle item_table, py::handle item_moments,
                   py::handle tau, py::handle nu, bool gumbel_shift, double beta1, double beta2,
                   double epsilon, py::handle query_ids, py::handle item_ids, py::handle weights,
                   uint64_t key, int64_t batch_size, py::handle step_sizes, py::handle step_losses,
                   int64_t first_step, int64_t end_step) {
               const TensorView queries(query_table), items(item_table);
               run(TrainingProblem{{static_cast<Loss>(loss), 1 + negatives, negative_weight},
                                   items.dtype(),
                                   items.size(2),
                                   {queries.data(), elements_of(query_moments), queries.size(0)},
                                   {items.data(), elements_of(item_moments), items.size(0)},
                                   read_temperatures(tau, nu, gumbel_shift, items.size(2)),
                                   beta1,
                                   beta2,
                                   epsilon,
                                   TensorView(query_ids).size(0),
                                   elements_of<int64_t>(query_ids),
                                   elements_of<int64_t>(item_ids),
                                   elements_of(weights),
                                   key,
                                   batch_size,
                                   first_step,
                                   end_step,
                                   elements_of<double>(step_sizes),
                                   elements_of<double>(step_losses)},
                   item_table);
             });
}

}  // namespace boxkernels
