#pragma once

#include "x86/flush_to_zero.h"
