// Stands in for CUDA's header. As there, a conversion to double would be ambiguous, so none is offered.
#pragma once

struct __half {
  _Float16 value;
  __half() = default;
  explicit __half(float v) : value(v) {}
  explicit __half(double v) : value(v) {}
  explicit operator float() const { return value; }
};
