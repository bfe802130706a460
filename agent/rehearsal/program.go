package rehearsal

import (
	_ "embed"
	"encoding/binary"
	"slices"

	"github.com/drover-kvm/drover/pkg/quantity"
)

//go:generate sh -c "as --32 -o program.o program.asm && objcopy -O binary -j .text program.o program.bin && rm program.o"

// program is what a canary with a BIOS boots. Its dots on a target show that the vCPU, the timer and interrupts work there.
//
//go:embed program.bin
var program []byte

// mostNoise is how much of its memory a canary fills, so that its migration says something about the speed of the link.
const mostNoise = 48 * quantity.MiB

// bootSector returns the program, set to fill that much memory.
func bootSector(noise quantity.Bytes) []byte {
	const count = 506
	sector := slices.Clone(program)
	binary.LittleEndian.PutUint32(sector[count:], uint32(noise/4))
	return sector
}
