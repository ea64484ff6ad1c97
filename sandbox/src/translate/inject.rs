//! Has a paused thread make system calls of the supervisor's choosing, in place of its own.
//!
//! Nobody else can change a process's program or working directory. The thread is traced only for this
//! moment, with all its signals blocked.

use std::io;

use libc::{c_long, user_regs_struct};
use rustix::io::Errno;

use super::Fault;
use crate::listener::Paused;
use crate::{Error, ptrace};

/// What a stop at a system call reports in place of a signal.
const SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;
const INSTRUCTION_SIZE: u64 = if cfg!(target_arch = "x86_64") { 2 } else { 4 };

/// A stopped thread. Dropping it lets the thread go on.
pub struct Stopped {
    /// Its id. There is none once it has ended.
    thread: Option<u32>,
    /// As they were after its own call.
    registers: user_regs_struct,
    /// The address of the instruction that made that call.
    instruction: u64,
    blocked_signals: u64,
}

impl Stopped {
    /// Ends the call of `paused`, and stops its thread before it sees the result.
    pub fn new(paused: &Paused, init: u32) -> Result<Self, Fault> {
        let thread = paused.thread();
        match ptrace::attach(thread, init, libc::PTRACE_O_TRACESYSGOOD) {
            Ok(true) => {}
            _ if !paused.is_waiting() => return Err(Errno::SRCH.into()),
            Ok(false) => return Err(Fault::NeedsNamespaces("run a program under a debugger")),
            Err(cause) => return Err(Fault::Fatal(Error::seccomp("start a program", cause))),
        }
        ptrace::request(libc::PTRACE_INTERRUPT, thread, 0, 0)?;
        paused.answer(Err(Errno::NOSYS));
        let mut this = Self {
            thread: Some(thread),
            // SAFETY: all zeros is a valid set of registers.
            registers: unsafe { std::mem::zeroed() },
            instruction: paused.call.data.instruction_pointer - INSTRUCTION_SIZE,
            blocked_signals: 0,
        };
        this.wait()?;
        this.registers = this.read_registers()?;
        let mut blocked = 0;
        this.request(libc::PTRACE_GETSIGMASK, size_of::<u64>(), &raw mut blocked as usize)?;
        this.blocked_signals = blocked;
        this.block(u64::MAX)?;
        Ok(this)
    }

    /// Its id, which `execve` can change.
    pub fn thread(&self) -> io::Result<u32> {
        Ok(self.thread.ok_or(Errno::SRCH)?)
    }

    /// Makes a system call. The inner result is that call's.
    pub fn call(&mut self, number: c_long, args: [u64; 6]) -> io::Result<Result<(), Errno>> {
        self.write_registers(machine::calling(self.registers, self.instruction, number, args))?;
        let mut signal = 0;
        // It stops once on its way into the kernel, and once on its way out.
        let mut stops = 0;
        while stops < 2 {
            self.request(libc::PTRACE_SYSCALL, 0, signal as usize)?;
            let status = self.wait()?;
            let is_call = libc::WSTOPSIG(status) == SYSTEM_CALL;
            stops += usize::from(is_call);
            // Any other stop without an event is for a signal that cannot be blocked.
            signal = if is_call || status >> 16 != 0 { 0 } else { libc::WSTOPSIG(status) };
        }
        Ok(match *machine::result(&mut self.read_registers()?) as i64 {
            failure @ -4095..0 => Err(Errno::from_raw_os_error(-failure as i32)),
            _ => Ok(()),
        })
    }

    /// Lets the thread go on as if its own call had given `result`.
    pub fn finish(self, result: Result<(), Errno>) -> io::Result<()> {
        let value = result.map_or_else(|cause| -i64::from(cause.raw_os_error()), |()| 0);
        let next = self.instruction + INSTRUCTION_SIZE;
        self.write_registers(machine::returning(self.registers, next, value as u64))
    }

    /// Starts the program that the thread has just loaded. `prepare` takes its stack pointer, and gives
    /// the one to start with.
    pub fn start(self, prepare: impl FnOnce(u32, usize) -> io::Result<usize>) -> io::Result<()> {
        let mut registers = self.read_registers()?;
        let stack = machine::stack(&mut registers);
        *stack = prepare(self.thread()?, *stack as usize)? as u64;
        self.write_registers(registers)
    }

    fn wait(&mut self) -> io::Result<i32> {
        let (thread, status) = ptrace::wait()?;
        self.thread = libc::WIFSTOPPED(status).then_some(thread);
        self.thread().map(|_| status)
    }

    fn block(&self, signals: u64) -> io::Result<()> {
        self.request(libc::PTRACE_SETSIGMASK, size_of::<u64>(), &raw const signals as usize)
    }

    fn read_registers(&self) -> io::Result<user_regs_struct> {
        let mut registers = self.registers;
        self.exchange(libc::PTRACE_GETREGSET, &mut registers).map(|()| registers)
    }

    fn write_registers(&self, mut registers: user_regs_struct) -> io::Result<()> {
        self.exchange(libc::PTRACE_SETREGSET, &mut registers)
    }

    fn exchange(&self, request: libc::c_uint, registers: &mut user_regs_struct) -> io::Result<()> {
        let iov_len = size_of_val(registers);
        let mut buffer = libc::iovec { iov_base: std::ptr::from_mut(registers).cast(), iov_len };
        self.request(request, libc::NT_PRSTATUS as usize, &raw mut buffer as usize)
    }

    fn request(&self, request: libc::c_uint, address: usize, data: usize) -> io::Result<()> {
        let is_there = ptrace::request(request, self.thread()?, address, data)?;
        Ok(is_there.then_some(()).ok_or(Errno::SRCH)?)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        // These fail only if it has been killed.
        let _ = self.block(self.blocked_signals);
        let _ = self.thread.map(|thread| ptrace::detach(thread, 0));
    }
}

#[cfg(target_arch = "x86_64")]
mod machine {
    use libc::{c_long, user_regs_struct as Registers};

    pub fn calling(old: Registers, at: u64, number: c_long, args: [u64; 6]) -> Registers {
        let [rdi, rsi, rdx, r10, r8, r9] = args;
        Registers { rdi, rsi, rdx, r10, r8, r9, ..returning(old, at, number as u64) }
    }

    /// With no number in `orig_rax`, the kernel restarts no call.
    pub fn returning(old: Registers, to: u64, value: u64) -> Registers {
        Registers { rip: to, rax: value, orig_rax: u64::MAX, ..old }
    }

    pub fn result(registers: &mut Registers) -> &mut u64 {
        &mut registers.rax
    }

    pub fn stack(registers: &mut Registers) -> &mut u64 {
        &mut registers.rsp
    }
}

#[cfg(target_arch = "aarch64")]
mod machine {
    use libc::{c_long, user_regs_struct as Registers};

    pub fn calling(mut registers: Registers, at: u64, number: c_long, args: [u64; 6]) -> Registers {
        registers.regs[..6].copy_from_slice(&args);
        registers.regs[8] = number as u64;
        Registers { pc: at, ..registers }
    }

    pub fn returning(mut registers: Registers, to: u64, value: u64) -> Registers {
        registers.regs[0] = value;
        Registers { pc: to, ..registers }
    }

    pub fn result(registers: &mut Registers) -> &mut u64 {
        &mut registers.regs[0]
    }

    pub fn stack(registers: &mut Registers) -> &mut u64 {
        &mut registers.sp
    }
}
