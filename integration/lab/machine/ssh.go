package machine

import "net/netip"

// SharedConnection is the socket through which later commands use the first one's login. Its process
// stays in the background, so ssh has to run in namespaces that belong to one machine and end with it.
const SharedConnection = "/run/ssh-connection"

// Key is the path of a private key for ssh, which has its public half beside it.
type Key string

func (k Key) public() string { return string(k) + ".pub" }

// KeygenArguments returns the arguments with which ssh-keygen makes k.
func (k Key) KeygenArguments() []string {
	return []string{"-q", "-t", "ed25519", "-N", "", "-C", "drover-lab", "-f", string(k)}
}

// SSHArguments returns the arguments with which ssh runs a line of shell, as root, on the machine at an address.
func (k Key) SSHArguments(address netip.Addr, terminal bool, line string) []string {
	args := []string{"-F", "none", "-i", string(k), "-e", "none", "-T"}
	if terminal {
		args[len(args)-1] = "-t"
	}
	for _, option := range []string{
		"BatchMode=yes", "IdentitiesOnly=yes", "IdentityAgent=none", "LogLevel=error",
		// Only the lab is on this network, and machines from one root have the same host key.
		"StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "GlobalKnownHostsFile=/dev/null",
		// A login takes a second or more on an emulated CPU, so commands share one.
		"KexAlgorithms=curve25519-sha256", "ControlMaster=auto", "ControlPersist=yes", "ControlPath=" + SharedConnection,
		// A machine that resets does not close its connections, and a busy one can be silent for a long time.
		"ConnectTimeout=45", "ServerAliveInterval=10", "ServerAliveCountMax=12",
	} {
		args = append(args, "-o", option)
	}
	return append(args, "root@"+address.String(), line)
}
