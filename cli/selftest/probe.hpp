// What a back end provides. Every failure is thrown as a std::exception.
#pragma once

#include <string>

// Runs a kernel whose time grows in step with `rounds`, and returns its seconds by the device's clock.
double spin(unsigned long long rounds);

// Does one of the things that only a GPU can.
void try_on_gpu(const std::string& what);
