// The one list of numeric sampling parameters. The structs, range checks, JSON
// fields, checkpoint defaults and flags all come from it. A new one also needs
// its field in both protos, in the same place, and in the Python client.
#ifndef AMOEBA_BASE_SAMPLING_PARAMS_H_
#define AMOEBA_BASE_SAMPLING_PARAMS_H_

#include <cfloat>
#include <cstdint>

// Each is X(type, name, default, least, most, the range in words, help).

// Those that shape the distribution, which each back end's `Sample` applies in
// this order.
#define AMOEBA_SAMPLING_FILTERS(X)                                             \
  X(float, temperature, 1, 0, FLT_MAX, "finite, and 0 or more", "0 is greedy") \
  X(int32_t, top_k, 0, 0, INT32_MAX, "0 (off) or more",                        \
    "Keep this many of the likeliest tokens")                                  \
  X(float, top_p, 1, FLT_MIN, 1, "above 0 and at most 1",                      \
    "Keep the likeliest tokens up to this probability")                        \
  X(float, min_p, 0, 0, 1, "from 0 to 1",                                      \
    "Drop tokens below this part of the top probability")

// Those that worker/sampler.cc turns into edits of single logits.
#define AMOEBA_SAMPLING_PENALTIES(X)                                      \
  X(float, repetition_penalty, 1, FLT_MIN, FLT_MAX, "finite and above 0", \
    "As in transformers, over the prompt and the output; 1 is none")      \
  X(float, presence_penalty, 0, -2, 2, "from -2 to 2",                    \
    "As in the OpenAI API, over the output; 0 is none")                   \
  X(float, frequency_penalty, 0, -2, 2, "from -2 to 2",                   \
    "As in the OpenAI API, over the output; 0 is none")

#define AMOEBA_SAMPLING_PARAMS(X) \
  AMOEBA_SAMPLING_FILTERS(X) AMOEBA_SAMPLING_PENALTIES(X)

// For X: declares a struct's member, or copies it from `from` to `to`.
#define AMOEBA_DECLARE_PARAM(type, name, usual, ...) type name = usual;
#define AMOEBA_COPY_PARAM(type, name, ...) to.name = from.name;

#endif  // AMOEBA_BASE_SAMPLING_PARAMS_H_
