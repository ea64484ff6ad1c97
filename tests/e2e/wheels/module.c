// The extension module `adder`, for any Python from 3.10 on.
#define Py_LIMITED_API 0x030a0000
#include <Python.h>

int add(int a, int b);

static PyObject *call_add(PyObject *self, PyObject *args) {
    int a, b;
    return PyArg_ParseTuple(args, "ii", &a, &b) ? PyLong_FromLong(add(a, b)) : NULL;
}

static PyMethodDef methods[] = {{"add", call_add, METH_VARARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "adder", NULL, -1, methods};

PyMODINIT_FUNC PyInit_adder(void) { return PyModule_Create(&module); }
