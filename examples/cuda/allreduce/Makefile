# Builds the programs into ./build. There is nothing to install.
#
#   NCCL_HOME    where NCCL is, if not in /usr
#   NAME_SUFFIX  added to each program's name
#   DSO=1        make shared libraries that export `main`, in place of programs

.PHONY: all
all:
	$(MAKE) -C src
