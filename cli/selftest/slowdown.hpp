// `selftest` changes this for the head of its comparison.
constexpr double kSlowdown = 1.00;
