/* An import of a module that is loaded is a few reads of `sys.modules`. A first import runs for
 * real, and is then recorded as the reads that every later call will make. */
#include "capture/interpreter/interpreter.h"
#include "capture/model/attribute.h"
#include "capture/model/containers.h"

static PyObject *absolute_name(Machine *machine, Slot globals, PyObject *name, long level) {
  if (level == 0) return Py_NewRef(name);
  Slot package = dict_find(machine, globals, slot_constant(NAME(__package__)));
  if (!package.object || !PyUnicode_CheckExact(package.object)) return NULL;
  guard_value(machine, package);
  Py_ssize_t end = PyUnicode_GET_LENGTH(package.object);
  for (; level > 1 && end > 0; level--) end = PyUnicode_FindChar(package.object, '.', 0, end, -1);
  PyObject *base = end > 0 ? PyUnicode_Substring(package.object, 0, end) : NULL;
  if (base && PyUnicode_GET_LENGTH(name))
    Py_SETREF(base, PyUnicode_FromFormat("%U.%U", base, name));
  return base;
}

/* The reads that give what the import gave. Returns false if they do not. */
static bool record_import(Machine *machine, Slot globals, PyObject *name, const Slot *operands,
                          Slot *module) {
  PyObject *full_name = absolute_name(machine, globals, name, PyLong_AsLong(operands[0].object));
  Slot found = full_name ? module_find(machine, full_name) : NO_SLOT;
  if (found.object && !is_none(machine, found) && operands[1].object == Py_None) {
    Py_ssize_t dot = PyUnicode_FindChar(full_name, '.', 0, PyUnicode_GET_LENGTH(full_name), 1);
    if (dot >= 0) Py_SETREF(full_name, PyUnicode_Substring(full_name, 0, dot));
    found = full_name ? module_find(machine, full_name) : NO_SLOT;
  }
  Py_XDECREF(full_name);
  PyErr_Clear();
  module->ref = found.ref;
  return found.object == module->object;
}

static Slot import(Machine *machine, const Frame *frame, PyObject *name, const Slot *operands) {
  Slot importer =
      dict_find(machine, frame_builtins(machine, frame), slot_constant(NAME(__import__)));
  if (!importer.object) {
    PyErr_SetString(PyExc_ImportError, "__import__ not found");
    return NO_SLOT;
  }
  Slot globals = frame_globals(machine, frame);
  Slot arguments[] = {slot_constant(name), globals, slot_constant(Py_None), operands[1],
                      operands[0]};
  Call call = {.callable = importer, .arguments = arguments, .count = COUNT_OF(arguments)};
  if (guard_type(machine, importer) != &PyCFunction_Type)
    return call_residual(machine, &call, STOP_CALL, "`__import__` has been replaced");
  guard_value(machine, importer);
  guard_value(machine, operands[0]);
  guard_value(machine, operands[1]);
  frames_reveal(machine);
  Slot module = call_natively(machine, &call);
  if (machine->recording &&
      !(module.object && record_import(machine, globals, name, operands, &module)))
    recorder_stop(machine, STOP_CALL, "the import of %U cannot be followed", name);
  return module;
}

static Slot import_from(Machine *machine, Slot module, PyObject *name) {
  Slot value = NO_SLOT;
  if (attribute_find(machine, module, name, &value) != 0) return value;
  recorder_stop(machine, STOP_CALL, "%U is imported from a module that lacks it", name);
  PyObject *module_name = PyObject_GetAttr(module.object, NAME(__name__));
  PyObject *full_name = module_name ? PyUnicode_FromFormat("%S.%U", module_name, name) : NULL;
  /* In a circular import a submodule is loaded before its package names it. */
  if (full_name) value.object = PyImport_GetModule(full_name);
  if (!value.object) {
    PyErr_Clear();
    PyObject *message = PyUnicode_FromFormat("cannot import name %R from %R", name,
                                             module_name ? module_name : module.object);
    if (message) PyErr_SetImportError(message, module_name, NULL);
    Py_XDECREF(message);
  }
  Py_XDECREF(full_name);
  Py_XDECREF(module_name);
  return value;
}

Flow execute_import(Machine *machine, Frame *frame, const Instruction *instruction) {
  if (instruction->opcode == DO_IMPORT)
    return frame_replace(frame, 2,
                         import(machine, frame, instruction->object, frame_peek(frame, 2)));
  return frame_replace(frame, 0, import_from(machine, *frame_peek(frame, 1), instruction->object));
}
