// Reads the temperature arguments: Python numbers, or tensors of shape [] or [D].
#pragma once

#include "binding/tensor.h"
#include "core/operands.h"

namespace boxkernels {

inline TemperatureSource read_temperature(const char* name, py::handle source, int64_t dims) {
  if (PyFloat_Check(source.ptr()) || !py::hasattr(source, TorchNames::get().data_ptr)) {
    return {nullptr, 0, source.cast<double>(), Dtype::kFloat64};
  }
  const TensorView tensor(source);
  const bool scalar = tensor.rank() == 0;
  require(scalar || (tensor.rank() == 1 && tensor.size(0) == dims),
          "a temperature must have shape [] or [D]");
  const TemperatureSource values{tensor.data(), scalar ? 0 : tensor.stride(0), 0, tensor.dtype()};
  if (!TensorView::is_cpu(source)) return values;

  for (int64_t dim = 0; dim < (scalar ? 1 : dims); ++dim) {
    const double value = values.at<double>(dim);
    if (!(0 <= value && value <= kMaxTemperature)) {
      throw py::value_error(
          py::str("{} must be finite and not negative, got {}").format(name, value));
    }
  }
  // By value, a scalar on the CPU can go to any device.
  return scalar ? TemperatureSource{nullptr, 0, values.at<double>(0), Dtype::kFloat64} : values;
}

inline TemperatureArguments read_temperatures(py::handle tau, py::handle nu, bool gumbel_shift,
                                              int64_t dims) {
  return {read_temperature("intersection_temp", tau, dims),
          read_temperature("volume_temp", nu, dims), gumbel_shift};
}

}  // namespace boxkernels
