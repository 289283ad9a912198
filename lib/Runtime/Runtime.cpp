#include "autopar-c/Runtime.h"

const char *autoparLastError() { return ""; }
