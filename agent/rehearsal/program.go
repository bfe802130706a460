package rehearsal

import (
	"encoding/binary"

	"github.com/drover-kvm/drover/pkg/quantity"
)

// mostNoise is how much of its memory a canary fills, so that its migration says something about the speed of the link.
const mostNoise = 48 * quantity.MiB

// program is what a canary with a BIOS boots. It fills memory with numbers that do not compress, and then writes a dot to the
// serial port at each tick of the timer. A dot on the target shows that the vCPU, the timer and interrupts work there.
var program = []byte{
	0xfa,       //                               cli
	0x31, 0xc0, //                               xor  ax, ax
	0x8e, 0xd8, //                               mov  ds, ax
	0x0f, 0x01, 0x16, 0x49, 0x7c, //             lgdt [table]
	0x0f, 0x20, 0xc0, //                         mov  eax, cr0
	0x0c, 0x01, //                               or   al, 1
	0x0f, 0x22, 0xc0, //                         mov  cr0, eax        ; protected mode, to reach above 1 MiB
	0xbb, 0x08, 0x00, //                         mov  bx, 8
	0x8e, 0xc3, //                               mov  es, bx
	0x66, 0xbf, 0x00, 0x00, 0x10, 0x00, //       mov  edi, 0x100000
	0x66, 0x8b, 0x0e, 0x57, 0x7c, //             mov  ecx, [count]
	0xfc,                                     // cld
	0x66, 0x69, 0xc0, 0x0d, 0x66, 0x19, 0x00, // fill: imul eax, 1664525
	0x66, 0x05, 0x5f, 0xf3, 0x6e, 0x3c, //       add  eax, 1013904223
	0x67, 0x66, 0xab, //                         stosd
	0x66, 0x49, //                               dec  ecx
	0x75, 0xec, //                               jnz  fill
	0x0f, 0x20, 0xc0, //                         mov  eax, cr0
	0x24, 0xfe, //                               and  al, ~1
	0x0f, 0x22, 0xc0, //                         mov  cr0, eax        ; real mode, in which the BIOS handles the timer
	0xba, 0xf8, 0x03, //                         mov  dx, 0x3f8
	0xb0, 0x2e, //                               mov  al, '.'
	0xfb,       //                               sti
	0xf4,       //                               beat: hlt
	0xee,       //                               out  dx, al
	0xeb, 0xfc, //                               jmp  beat
	0x0f, 0x00, 0x47, 0x7c, 0x00, 0x00, //       table: 16 bytes, of which the first 8 are never read
	0xff, 0xff, 0, 0, 0, 0x93, 0xcf, 0x00, //    a data segment of 4 GiB; count follows
}

// bootSector returns the program, set to fill that much memory.
func bootSector(noise quantity.Bytes) []byte {
	const size, signature = 512, 0xaa55
	sector := make([]byte, size)
	binary.LittleEndian.PutUint32(sector[copy(sector, program):], uint32(noise/4))
	binary.LittleEndian.PutUint16(sector[size-2:], signature)
	return sector
}
