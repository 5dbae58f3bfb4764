// Deals the indices of a sweep's scores, other than its key, out to the library's batch and rows.
#pragma once

#include "compiler/array/chains/sweep.hpp"

namespace krn::array::chains {

class Frame {
public:
    Frame(Formulas& formulas, Builder& host, Value key);

    /// Each goes from its slowest index to its quickest.
    Values batch;
    Values rows;
    /// An index that the keys and values only divide is taken apart into its quotient and its remainder.
    struct Group {
        Value index;
        Value division;
        Value quotient;
        Value remainder;
    };
    std::vector<Group> groups;
    /// What the host must find true for the sweep to be right.
    Value conditions;

    void require(Value holds);
    /// The product of their extents, as a value of the host's.
    Value count(const Values& indices);

    /// The rows are the indices that neither the keys nor the `values` use. It makes the keys each product's right
    /// factor.
    void find_rows(const Values& indices, std::vector<Scores>& products, const Values& values);
    /// The indices that may differ between the rows of a block.
    IndexSet of_rows() const;
    /// Orders the indices to suit the masks, and the loads among the `steps`. Gives how many batches in a row have the
    /// same `shows`, or 0 if that is null.
    Value order(IndexSet of_masks, Value shows, const Values& steps);

    /// Gives each index its value at a batch and a row. `given_rows` may give the rows' indices, in place of `row`.
    void place(Substitution& substitution, Value in_batch, Value row, const Values& given_rows);
    /// Where the batch lies in memory as one dimension, the subscripts need not divide it into its indices.
    void merge_batch(Value position, Value in_batch, Values& subscripts);

private:
    Formulas& formulas;
    Builder& b;
    Builder& host;
    Value key;

    bool divide_into_groups(Value index, const Values& shared);
    void split(Substitution& substitution, const Values& indices, Value position);
};

} // namespace krn::array::chains
