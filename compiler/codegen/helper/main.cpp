#include "compiler/codegen/helper.hpp"

int main(int count, char** arguments) { return krn_helper_main(count, arguments); }
