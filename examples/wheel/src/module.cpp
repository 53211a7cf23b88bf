#include <Python.h>

#include "scale.hpp"

static PyObject* scale_in_place(PyObject*, PyObject* arguments) {
  Py_buffer buffer;
  float factor;
  if (!PyArg_ParseTuple(arguments, "w*f", &buffer, &factor)) return nullptr;
  const char* error = scale(static_cast<float*>(buffer.buf), buffer.len / sizeof(float), factor);
  PyBuffer_Release(&buffer);
  if (error) return PyErr_Format(PyExc_RuntimeError, "%s", error);
  Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"scale_in_place", scale_in_place, METH_VARARGS, nullptr}, {}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", nullptr, -1, methods};

PyMODINIT_FUNC PyInit__native() { return PyModule_Create(&definition); }
