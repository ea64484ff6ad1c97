CUDA_HOME ?= /usr/local/cuda
NCCL_HOME ?= /usr
NVCC ?= $(CUDA_HOME)/bin/nvcc
BUILD := ../build

version = $(shell sed -n 's/^.define NCCL_$(1) //p' $(NCCL_HOME)/include/nccl.h)
HAS_SCALING := $(shell test $$(($(call version,MAJOR) * 100 + $(call version,MINOR))) -ge 211 && echo yes)

# Sums that scale their inputs came with NCCL 2.11.
PROGRAMS := allreduce $(if $(HAS_SCALING),allreduce-scaled)
ENDING := $(NAME_SUFFIX)$(if $(filter 1,$(DSO)),.so)
FLAGS := -O2 $(NVCC_GENCODE) -Xcompiler -fPIC -I$(BUILD) -I$(NCCL_HOME)/include

.PHONY: all always
.SECONDARY:
all: $(PROGRAMS:%=$(BUILD)/%$(ENDING))

$(BUILD)/revision.h: always
	mkdir -p $(BUILD)
	echo "#define REVISION \"$$(git describe --always 2>/dev/null || echo unknown)\"" >$@

$(BUILD)/plain.o: allreduce.cu $(BUILD)/revision.h
	$(NVCC) $(FLAGS) -c $< -o $@

$(BUILD)/scaled.o: allreduce.cu $(BUILD)/revision.h
	$(NVCC) $(FLAGS) -DSCALE=3 -c $< -o $@

$(BUILD)/allreduce$(ENDING): $(BUILD)/plain.o
$(BUILD)/allreduce-scaled$(ENDING): $(BUILD)/scaled.o
$(PROGRAMS:%=$(BUILD)/%$(ENDING)):
	$(NVCC) $(FLAGS) $(if $(filter 1,$(DSO)),-shared) $^ -L$(NCCL_HOME)/lib -lnccl -o $@
