// Loads, stores and atomics. WGSL has no pointers and no bytes, so each pointer's memory is an array of words.
#pragma once

#include "compiler/codegen/codegen.hpp"
#include "compiler/targets/wgsl/lines.hpp"

namespace krn::codegen::wgsl {

/// The `vec2u` that holds an argument's bits.
std::string argument(size_t position);

class Memory {
public:
    using Strings = std::vector<std::string>;

    Memory(const Job& job, const ir::Function& function, Lines& out);

    /// What stands before the entry.
    void declare() const;
    size_t bindings() const;

    // Each takes the operands after the pointer. The values that they give are `name`, or `name_0`, `name_1` and so on.
    void load(const ir::Instr& instr, const std::string& name, const Strings& operands);
    void store(const ir::Instr& instr, const std::string& name, const Strings& operands);
    void atomic(const ir::Instr& instr, const std::string& name, const Strings& operands);
    void report(const ir::Instr& instr, const std::string& tag, const Strings& values);
    /// The value of an Address.
    static std::string address(const ir::Instr& instr, const std::string& offset);

private:
    struct Array {
        std::string name;
        const ir::Instr* pointer = nullptr;
        bool is_written = false;
        bool is_atomic = false;
        unsigned widest = 1;    ///< In words, of the aligned pieces of any access.
        unsigned narrowest = 4; ///< Likewise, the least of any store.
        unsigned width = 1;     ///< The words in one of its elements.
    };

    const Job& job;
    const ir::Function& function;
    Lines& out;
    std::map<int64_t, Array> arrays; ///< By the pointer's id. All shared memory is one array.

    Array& array_of(const ir::Instr* pointer);
    void note(const ir::Instr& access);
    std::string locate(const ir::Instr& access, const std::string& name, const std::string& index);
    static std::string word(const Array& array, const std::string& at, unsigned offset = 0);
    static std::string read(const Array& array, const std::string& at, unsigned offset = 0);
    void store_part(const Array& array, ir::Scalar type, const std::string& at, const std::string& value);
    void update_by_exchange(const ir::Instr& instr, const std::string& name, const std::string& at,
                            const Strings& operands);
    void update_pair(const ir::Instr& instr, const std::string& name, const std::string& at, const Strings& operands);
};

} // namespace krn::codegen::wgsl
