package lab

import (
	"fmt"
	"math/rand/v2"
	"net"
)

// FreePorts returns the first of a row of ports on 127.0.0.1 that nothing listens on. They lie below
// the ports that Linux picks for outgoing connections, so one that is closed for a restart is still free afterwards.
func FreePorts(count int) (first uint16, err error) {
	const least, most, tries = 10_000, 32_000, 100
	for range tries {
		first, err = uint16(least+rand.N(most-least)), nil
		for i := 0; i < count && err == nil; i++ {
			var listener net.Listener
			listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", int(first)+i))
			if err == nil {
				err = listener.Close()
			}
		}
		if err == nil {
			return first, nil
		}
	}
	return 0, fmt.Errorf("find free ports: %w", err)
}
