package hypervisor

import "time"

// Vitals is a reading of what a guest has done in its present QEMU. The counters are empty if State says that it is paused or hung.
type Vitals struct {
	State State
	VCPUs []VCPUTime
	// Requests counts its disks' reads and writes, and the packets that it has sent.
	Requests uint64
	// BalloonPeriod is how often QEMU asks the guest's balloon driver for statistics, or 0 if it does not.
	BalloonPeriod time.Duration
	// BalloonAnswer is when the driver last answered, in Unix seconds, or 0. A QEMU that resumes a migrated guest counts the last
	// answer on the source as one given now, provided that no question was still open.
	BalloonAnswer uint64
}

// VCPUTime is how long a vCPU has run, and how long it has waited for a CPU of the host's.
type VCPUTime struct{ Ran, Waited time.Duration }

// AgentReply is what came of a question to a guest's agent.
type AgentReply int

// The replies.
const (
	// AgentAbsent means that the guest has no channel for an agent, or that nothing in the guest has it open.
	AgentAbsent AgentReply = iota + 1
	// AgentSilent means that the channel is open, and that libvirt has given up waiting.
	AgentSilent
	AgentAnswered
)
