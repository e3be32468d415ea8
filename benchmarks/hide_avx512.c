// Makes CPUID in this process describe a CPU that ends at AVX2. ONNX Runtime and FBGEMM's 4-bit
// bags have no setting for that. Linux lets a thread, and those that it starts, trap on CPUID.
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kCpuidOpcode = 0xA20F, kExtendedFeatures = 7 };

static long allow_cpuid(int allowed) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, allowed); }

static void answer_cpuid(int number, siginfo_t* fault, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  if (fault->si_code != SI_KERNEL || *(const uint16_t*)registers[REG_RIP] != kCpuidOpcode) {
    signal(number, SIG_DFL);  // A real fault, which comes again on return.
    return;
  }
  const unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX];
  unsigned a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  if (leaf == kExtendedFeatures && subleaf == 0) {
    b &=
        ~(bit_AVX512F | bit_AVX512DQ | bit_AVX512IFMA | bit_AVX512CD | bit_AVX512BW | bit_AVX512VL);
    c &= ~(bit_AVX512VBMI | bit_AVX512VBMI2 | bit_AVX512VNNI | bit_AVX512BITALG |
           bit_AVX512VPOPCNTDQ);
    d &= ~(bit_AVX512VP2INTERSECT | bit_AVX512FP16 | bit_AMX_BF16 | bit_AMX_TILE | bit_AMX_INT8);
  } else if (leaf == kExtendedFeatures) {
    a = b = c = d = 0;  // AVX-VNNI, AVX10 and others that came after AVX2.
  }
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

// False where the CPU or the kernel cannot trap.
int hide_avx512(void) {
  const struct sigaction action = {.sa_sigaction = answer_cpuid, .sa_flags = SA_SIGINFO};
  return sigaction(SIGSEGV, &action, 0) == 0 && allow_cpuid(0) == 0;
}
