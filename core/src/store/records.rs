//! Where the store keeps what builds leave for their explanation.
