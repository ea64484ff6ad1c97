project('adder', 'c', 'cuda')
python = import('python').find_installation(pure: false)
python.extension_module('adder', '../module.c', '../kernel.cu', install: true)
