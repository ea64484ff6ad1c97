//! Feeds the parsers of nvcc's plans and arguments random and damaged text.

use std::collections::BTreeSet;

use super::plan::NvccPlan;
use crate::fuzz::{arguments, assert_mixed, damage, trials};
use crate::nvcc_call::NvccCall;
use crate::temporary::TEMPORARY;

const PLAN: &str = r#"nvcc warning : an old target
#$ CICC_PATH=/opt/cuda/nvvm/bin
#$ gcc -E -x c++ "a.cu" -o "@/a.cpp4.ii"
#$ -- Filter Dependencies -- > a.d
#$ cudafe++ --gen_c_file_name "@/a.cudafe1.cpp" "@/a.cpp4.ii"
#$ gcc -E -x c++ "a.cu" -o "@/a.compute_80.cpp1.ii"
#$ "$CICC_PATH/cicc" -arch compute_80 "@/a.compute_80.cpp1.ii" -o "@/a.compute_80.ptx"
#$ ptxas -arch=sm_80 "@/a.compute_80.ptx" -o "@/a.compute_80.sm_80.cubin" > /tmp/x_stdout 2>/tmp/x_stderr
#$ nvlink --arch=sm_80 -report-arch --register-link-binaries="@/a.reg.c" "@/a.compute_80.sm_80.cubin" -o "@/a.sm_80.cubin"
#$ fatbinary "--image3=kind=elf,sm=80,file=@/a.sm_80.cubin" --embedded-fatbin="@/a.fatbin.c"
#$ rm @/a.fatbin
#$ gcc -c -DFATBINFILE="\"@/a.fatbin.c\"" "@/a.cudafe1.cpp" -o "a.o"
"#;

const OPTIONS: &str = "-c -dc -dlink -E -MD -MMD -MF -MF=a.d -MT -o -o=b.o --output-file -t -t4 4 \
    --threads=0 --jobserver -Xlinker -Xcompiler -arch -arch=sm_80 native --keep - a.cu c.o";

#[test]
fn a_damaged_plan_of_nvcc_is_refused_or_can_be_replayed() {
    let sample = PLAN.replace('@', TEMPORARY);
    assert_eq!(NvccPlan::parse(&sample).unwrap().lines.len(), 8);
    assert_mixed(trials(|random| {
        let Ok(plan) = NvccPlan::parse(&damage(&sample, random)) else { return false };
        let mut products = BTreeSet::new();
        for (index, line) in plan.lines.iter().enumerate() {
            assert!(plan.producers(index).iter().all(|&producer| producer < index));
            assert!(line.product().is_none_or(|product| products.insert(product)));
            assert!(!line.title("a.cu").kind.is_empty());

            // A file that a step gets under another name is named so in its command too.
            let (command, names) = line.fixed();
            assert_eq!(BTreeSet::from_iter(names.values()).len(), names.len());
            assert!(names.values().all(|name| command.contains(name)), "{command} {names:?}");
        }
        true
    }));
}

#[test]
fn a_thread_count_never_changes_a_call_of_nvcc() {
    assert_mixed(trials(|random| {
        let args = arguments(OPTIONS, random);
        let call = NvccCall::new(args.clone());
        let mut rest = args.iter();
        assert!(call.0.iter().all(|kept| rest.any(|arg| arg == kept)));
        for threads in ["-t 2", "-t2", "--threads=2"] {
            let threaded = threads.split(' ').map(String::from).chain(args.clone()).collect();
            assert_eq!(NvccCall::new(threaded).0, call.0);
        }

        // What is meant for another tool stays, though it looks like a thread count.
        for value in ["-t", "-t2", "--threads=2", "--jobserver"] {
            let passed_on = ["-Xlinker", value].map(String::from).to_vec();
            let longer = NvccCall::new([passed_on.clone(), args.clone()].concat());
            assert_eq!(longer.0, [passed_on, call.0.clone()].concat());
        }

        assert_eq!(call.has_work(), call.title("whole").kind.starts_with("whole-"));
        assert!(call.native().is_none() || args.concat().contains("native"));
        assert!(call.for_dependencies("x.d").is_none_or(|alone| alone.output() == Some("x.d")));
        call.has_work()
    }));
}
