// Asks LLVM about gfx1250 encodings. Usage: probe FEATURES MODE [--describe]
//
// MODE is the s_set_vgpr_msb byte under which registers are printed.
// Each input line holds encodings in hexadecimal, separated by spaces. Each encoding is answered
// by a line of tab-separated columns: size in bytes (0 if LLVM rejects it), LLVM's internal name
// and the text. --describe adds the bytes LLVM would emit, the implicit reads, the implicit
// writes, and a column for each operand: value, register class, type, tie, flags.

#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCFixup.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrAnalysis.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/MCTargetOptions.h"
#include "llvm/MC/TargetRegistry.h"
#include <csetjmp>
#include <csignal>
#include <iostream>

using namespace llvm;

extern "C" void LLVMInitializeAMDGPUTargetInfo();
extern "C" void LLVMInitializeAMDGPUTargetMC();
extern "C" void LLVMInitializeAMDGPUDisassembler();

// LLVM crashes on some malformed encodings, which then count as rejected.
static sigjmp_buf Rejected;

static void describe(const MCInst &Inst, const MCInstrInfo &Info, const MCRegisterInfo &Registers,
                     const MCSubtargetInfo &Subtarget) {
  const MCInstrDesc &Desc = Info.get(Inst.getOpcode());
  for (ArrayRef<MCPhysReg> Implicit : {Desc.implicit_uses(), Desc.implicit_defs()}) {
    outs() << '\t';
    for (MCPhysReg Register : Implicit)
      outs() << Registers.getName(Register) << ' ';
  }
  unsigned Mode = Subtarget.getHwMode(MCSubtargetInfo::HwMode_RegInfo);
  for (unsigned I = 0; I < std::min(Desc.getNumOperands(), Inst.getNumOperands()); ++I) {
    const MCOperand &Operand = Inst.getOperand(I);
    int Class = Info.getOpRegClassID(Desc.operands()[I], Mode);
    bool Named = Operand.isReg() && Operand.getReg();
    outs() << '\t' << (Named ? Registers.getName(Operand.getReg()) : "-") << ' '
           << (Class < 0 ? "-" : Registers.getRegClassName(&Registers.getRegClass(Class))) << ' '
           << int(Desc.operands()[I].OperandType) << ' '
           << Desc.getOperandConstraint(I, MCOI::TIED_TO) << ' '
           << (I < Desc.getNumDefs() ? "w" : "r")
           << (Desc.getOperandConstraint(I, MCOI::EARLY_CLOBBER) >= 0 ? "e" : "");
  }
}

int main(int Count, char **Arguments) {
  LLVMInitializeAMDGPUTargetInfo();
  LLVMInitializeAMDGPUTargetMC();
  LLVMInitializeAMDGPUDisassembler();
  Triple Machine("amdgcn-amd-amdhsa");
  std::string Error;
  const Target *AMDGPU = TargetRegistry::lookupTarget(Machine, Error);
  auto *Registers = AMDGPU->createMCRegInfo(Machine);
  auto *Syntax = AMDGPU->createMCAsmInfo(*Registers, Machine, MCTargetOptions());
  auto *Subtarget = AMDGPU->createMCSubtargetInfo(Machine, "gfx1250", Arguments[1]);
  auto *Info = AMDGPU->createMCInstrInfo();
  MCContext Context(Machine, Syntax, Registers, Subtarget);
  auto *Disassembler = AMDGPU->createMCDisassembler(*Subtarget, Context);
  auto *Printer = AMDGPU->createMCInstPrinter(Machine, 0, *Syntax, *Info, *Registers);
  auto *Emitter = AMDGPU->createMCCodeEmitter(*Info, Context);

  auto *Analysis = AMDGPU->createMCInstrAnalysis(Info);
  MCInst SetMode;
  uint64_t Size;
  uint8_t SetModeBytes[] = {uint8_t(atoi(Arguments[2])), 0x00, 0x86, 0xBF};
  Disassembler->getInstruction(SetMode, Size, SetModeBytes, 0, nulls());
  Analysis->updateState(SetMode, 0);
  Printer->setMCInstrAnalysis(Analysis);

  signal(SIGSEGV, [](int) { siglongjmp(Rejected, 1); });
  for (std::string Line; std::getline(std::cin, Line); outs().flush()) {
    for (StringRef Encoding : split(Line, ' ')) {
      std::string Bytes = fromHex(Encoding), Text;
      MCInst Inst;
      if (sigsetjmp(Rejected, 1) ||
          !Disassembler->getInstruction(Inst, Size, arrayRefFromStringRef(Bytes), 0, nulls())) {
        outs() << "0\t\t\n";
        continue;
      }
      raw_string_ostream Stream(Text);
      Printer->printInst(&Inst, 0, "", *Subtarget, Stream);
      outs() << Size << '\t' << Info->getName(Inst.getOpcode()) << '\t' << StringRef(Text).trim();
      if (Count > 3) {
        SmallString<32> Emitted;
        SmallVector<MCFixup> Fixups;
        Emitter->encodeInstruction(Inst, Emitted, Fixups, *Subtarget);
        outs() << '\t' << toHex(Emitted);
        describe(Inst, *Info, *Registers, *Subtarget);
      }
      outs() << '\n';
    }
  }
}
