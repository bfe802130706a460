// Package hypervisor is what an agent needs of the software that runs guests.
//
// Domains are named by UUID, so a domain that merely shares a VM's name is never touched. All are
// transient: nothing that is created here starts again on its own.
package hypervisor

import (
	"context"
	"errors"
	"time"

	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var (
	// ErrNoDomain is a definite answer: the hypervisor runs no such domain.
	ErrNoDomain = errors.New("there is no such domain")
	// ErrUnavailable is no answer: the call may or may not have taken effect.
	ErrUnavailable = errors.New("libvirt is unavailable")
)

// MarkNamespace is that of the metadata which marks a domain as Drover's.
const MarkNamespace = "urn:drover:v1"

// Hypervisor is one host's. It is safe for concurrent use, and outlives any connection.
type Hypervisor interface {
	// Facts describes the host as it is now.
	Facts(ctx context.Context) (*Facts, error)
	// ForeignMemory returns the bytes of the running domains that have no mark.
	ForeignMemory(ctx context.Context) (int64, error)
	// Watch calls subscribed, and then changed for each event, until ctx ends or contact is lost.
	Watch(ctx context.Context, subscribed func(), changed func(Event)) error

	// Create makes a domain and leaves it paused before its first instruction.
	Create(ctx context.Context, xml string) error
	State(ctx context.Context, uuid string) (State, error)
	// XML returns a domain's live definition.
	XML(ctx context.Context, uuid string) (string, error)
	// LimitMemory caps the bytes that a domain's QEMU may take.
	LimitMemory(ctx context.Context, uuid string, limit int64) error
	Resume(ctx context.Context, uuid string) error
	// Shutdown presses the power button, and Destroy cuts the power.
	Shutdown(ctx context.Context, uuid string) error
	Destroy(ctx context.Context, uuid string) error
	// AbortMigration ends a domain's outgoing migration, if it has one.
	AbortMigration(ctx context.Context, uuid string) error

	// Send runs libvirt's Begin phase, and Receive its Prepare phase.
	Send(ctx context.Context, uuid string, options SendOptions) (Outgoing, Offer, error)
	Receive(ctx context.Context, offer Offer, address string) (Incoming, Destination, error)
}

// Facts is what a host can give guests.
type Facts struct {
	CPU    cpu.Host
	CPUs   int
	Memory int64
	// MachineTypes is newest first.
	MachineTypes                      []string
	UUID, LibvirtVersion, QEMUVersion string
	// QEMUUser is whom guests run as, or nil if that is not known.
	QEMUUser *User
}

// User is an account of the host.
type User struct{ UID, GID int }

// State is what a domain that exists is doing.
type State struct {
	Paused bool
	// Held says why it is paused, if that was not for starting or migrating. Drover leaves such a
	// domain paused.
	Held string
}

// Event says that a domain has changed.
type Event struct {
	UUID string
	// End is set if the domain is gone.
	End *End
}

// End is how a domain ended.
type End struct {
	// ShutDown is set if the guest turned itself off.
	ShutDown bool
	Cause    string
}

// SendOptions describes an outgoing migration.
type SendOptions struct {
	// TLSName is the name that the target's certificate must have.
	TLSName      string
	BandwidthMiB uint64
	// SharedStorage overrides libvirt's guess at whether both hosts see the disks. The caller must
	// prove that they do before any memory is sent.
	SharedStorage bool
}

// Offer is a domain that a source wants to send.
type Offer struct {
	XML    string
	Cookie []byte
}

// Destination is where a target waits for it.
type Destination struct {
	URI    string
	Cookie []byte
}

// Outgoing is the source's half of one migration, on a connection of its own. To close it before
// Perform has returned leaves the guest running, and after that leaves it paused.
type Outgoing interface {
	// Perform sends the memory and pauses the guest. It gives up when ctx ends.
	Perform(ctx context.Context, to Destination, sampled func(*droverv1.MigrationProgress)) (cookie []byte, err error)
	// Downtime is how long Perform had the guest paused.
	Downtime(ctx context.Context) (time.Duration, error)
	// Confirm removes the domain, and Cancel resumes it.
	Confirm(ctx context.Context, cookie []byte) error
	Cancel(ctx context.Context) error
	Close()
}

// Incoming is the target's half. To close it before Finish removes the domain.
type Incoming interface {
	// Finish completes the domain and leaves it paused.
	Finish(ctx context.Context, cookie []byte) ([]byte, error)
	Close()
}

// DomainType is libvirt's name for an accelerator.
func DomainType(accelerator droverv1.Accelerator) string {
	if accelerator == droverv1.Accelerator_ACCELERATOR_EMULATION {
		return "qemu"
	}
	return "kvm"
}
