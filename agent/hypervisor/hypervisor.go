// Package hypervisor is what an agent needs of the software that runs guests.
//
// Domains are named by UUID, so a domain that merely shares a VM's name is never touched. All are
// transient: nothing that is created here starts again on its own.
package hypervisor

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/drover-kvm/drover/agent/converge"
	"github.com/drover-kvm/drover/pkg/cpu"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

var (
	// ErrNoDomain is a definite answer: the hypervisor runs no such domain.
	ErrNoDomain = errors.New("there is no such domain")
	// ErrUnavailable is no answer: the call may or may not have taken effect.
	ErrUnavailable = errors.New("libvirt is unavailable")
	// ErrLost is no answer either: the guest still runs, and libvirt does not know it.
	ErrLost = fmt.Errorf("%w: it has lost track of the guest's QEMU", ErrUnavailable)
)

// MarkNamespace is the XML namespace of the mark: the metadata which says that a domain is Drover's.
const MarkNamespace = "urn:drover:v1"

// Hypervisor runs the guests of one host. It is safe for concurrent use, and reconnects by itself. A call that gets no answer in
// time fails with ErrUnavailable. A guest that hangs delays only the calls about that guest.
type Hypervisor interface {
	// Facts describes the host as it is now.
	Facts(ctx context.Context) (*Facts, error)
	// Foreign returns the domains that do not have Drover's mark.
	Foreign(ctx context.Context) ([]ForeignDomain, error)
	// Marked returns the domains that have Drover's mark, whether they run or are only defined.
	Marked(ctx context.Context) ([]MarkedDomain, error)
	// Definition returns the XML of any domain, whether it runs or is only defined.
	Definition(ctx context.Context, uuid string) (string, error)
	// Watch calls subscribed, and then changed for each event, until ctx ends or contact is lost.
	Watch(ctx context.Context, subscribed func(), changed func(Event)) error

	// Create makes a domain and leaves it paused before its first instruction. It sets no deadline, because the domain could still
	// appear after one.
	Create(ctx context.Context, xml string) error
	State(ctx context.Context, uuid string) (State, error)
	// XML returns a domain's live definition.
	XML(ctx context.Context, uuid string) (string, error)
	// Details returns what libvirt keeps of a domain beside its state.
	Details(ctx context.Context, uuid string) (Details, error)
	// DisksFull reports whether a guest is paused only because a disk has run out of space.
	DisksFull(ctx context.Context, uuid string) (bool, error)
	// Undefine makes a domain transient. It first gives save the definition that it is to remove.
	Undefine(ctx context.Context, uuid string, save func(definition string) error) error
	// Mark replaces a domain's mark.
	Mark(ctx context.Context, uuid, mark string) error
	// LimitMemory caps the bytes that a domain's QEMU may take.
	LimitMemory(ctx context.Context, uuid string, limit int64) error
	Pause(ctx context.Context, uuid string) error
	Resume(ctx context.Context, uuid string) error
	// Wake is Resume for a guest that has suspended itself.
	Wake(ctx context.Context, uuid string) error
	// Shutdown presses the power button, and Destroy cuts the power.
	Shutdown(ctx context.Context, uuid string) error
	Destroy(ctx context.Context, uuid string) error
	// Reboot presses the power button and then starts the guest again. With force it presses the reset button.
	Reboot(ctx context.Context, uuid string, force bool) error
	// Console joins a domain's serial console until ctx or the domain ends. With force it takes the console from any other client.
	Console(ctx context.Context, uuid string, force bool, input io.Reader, output io.Writer) error
	// DirtyRate watches a guest for a second, and returns how many bytes of its memory it wrote to.
	DirtyRate(ctx context.Context, uuid string) (uint64, error)
	// MemoryUse watches a guest for at most as long as patience, and returns how much of its memory it uses and writes to.
	MemoryUse(ctx context.Context, uuid string, patience time.Duration) (*droverv1.Reading, error)
	// Vitals reads what a guest has been doing. It sends nothing to a QEMU that hangs.
	Vitals(ctx context.Context, uuid string) (Vitals, error)
	// GuestCounters reads what a guest has used. HostCounters does so for the whole machine, and works while libvirt is down.
	GuestCounters(ctx context.Context, uuid string) (GuestCounters, error)
	HostCounters() (HostCounters, error)
	// AskAgent asks a guest's agent a question that changes nothing. It can take seconds if that is silent.
	AskAgent(ctx context.Context, uuid string) (AgentReply, error)
	// DiskSize returns the size of the disk at a target of a domain.
	DiskSize(ctx context.Context, uuid, target string) (uint64, error)

	// Examine describes the domain with a name, whether or not it is Drover's.
	Examine(ctx context.Context, name string) (*Examined, error)
	// Claim marks a domain and makes it transient. It first gives save any definition that it is to remove.
	Claim(ctx context.Context, uuid, mark string, save func(definition string) error) error
	// Disown gives a domain back to libvirt: it stores a persistent definition, and removes the mark if the domain is running.
	Disown(ctx context.Context, uuid, definition string, autostart bool) error

	// Sample returns the counters of a domain's outgoing migration.
	Sample(ctx context.Context, uuid string) (converge.Sample, error)
	// AbortMigration ends a domain's outgoing migration, if it has one.
	AbortMigration(ctx context.Context, uuid string) error

	// Send runs libvirt's Begin phase, and Receive its Prepare phase. They turn off libvirt's own guess at whether both hosts see the
	// disks that are not copied, so the caller must prove that they do.
	Send(ctx context.Context, uuid string, options SendOptions) (Outgoing, Offer, error)
	Receive(ctx context.Context, offer Offer, address Address, mode Mode) (Incoming, Destination, error)
}

// Facts is what a host can give guests.
type Facts struct {
	CPU    cpu.Host
	CPUs   int
	Memory int64
	// MachineTypes is newest first.
	MachineTypes []string
	// OtherMachineTypes has the families that Drover never chooses, but that an adopted domain may use.
	OtherMachineTypes []string
	// DeprecatedMachineTypes has those of either list that QEMU is going to remove.
	DeprecatedMachineTypes            []string
	UEFI                              bool
	UUID, LibvirtVersion, QEMUVersion string
	// QEMUUser is the account that guests run as, or nil if that is not known.
	QEMUUser *User
	// Platform has no MTUs, as the hypervisor does not know the host's networks.
	Platform *droverv1.HostPlatform
}

// ForeignDomain is a domain that is not Drover's.
type ForeignDomain struct {
	Name, UUID string
	Running    bool
	Memory     int64
}

// MarkedDomain is a domain with Drover's mark.
type MarkedDomain struct {
	Name, UUID string
	State      droverv1.StrayState
	// Rehearsal is the ID of the rehearsal that has made it, if one has. It is then no VM's guest, whatever its UUID.
	Rehearsal string
}

// RehearsalIn returns the ID of the rehearsal that a mark names, or "".
func RehearsalIn(mark string) string {
	var element struct {
		Rehearsal string `xml:"rehearsal,attr"`
	}
	_ = xml.Unmarshal([]byte(mark), &element) // a mark that cannot be read is taken for a VM's
	return element.Rehearsal
}

// Details is what libvirt keeps of a running domain.
type Details struct {
	XML string
	// MigratableXML is the XML as a migration would send it. It is set only if XML names sub-features of vmx.
	MigratableXML          string
	Persistent             bool
	Snapshots, Checkpoints int
}

// Examined is a domain that may be adopted.
type Examined struct {
	// Live is "" unless it runs. Saved is the XML that it would next boot with.
	Live, Saved string
	Autostart   bool
	// Snapshots is how many libvirt keeps, and would forget with the domain's definition.
	Snapshots int
}

// User is an account of the host.
type User struct{ UID, GID int }

// State is what a domain that exists is doing.
type State struct {
	Paused bool
	// Held is set if it was paused by a client of libvirt, an I/O error or a crash, and not for a migration.
	// Recovering from a migration never resumes such a guest. Condition says which it was.
	Held bool
	// PostCopy is set in both halves of a post-copy. Broken is also set if libvirt has lost the link to the other host, or the client
	// connection that drove the migration. In the second case the memory keeps flowing.
	PostCopy, Broken bool
	// Condition is unspecified for a guest that runs.
	Condition droverv1.ConditionType
	// Hung is set if its QEMU is stopped, or has left a command unanswered for some seconds.
	Hung bool
	// NeedsResume is set if it has been paused since its last migration, and its QEMU would refuse another or crash in it.
	NeedsResume bool
}

// Event says that a domain has changed.
type Event struct {
	UUID string
	// End is set if the domain is gone.
	End *End
	// Edited is set if the domain has neither started nor stopped, but its devices or its health may have changed.
	Edited bool
	// Rebooted is set if the guest has been reset, by itself or by a button.
	Rebooted bool
	// Panicked is set if the guest's kernel has told QEMU of a panic.
	Panicked bool
}

// End is how a domain ended.
type End struct {
	// ShutDown is set if the guest turned itself off.
	ShutDown bool
	// Failed is set if its QEMU ended without warning: it crashed, or was sent SIGKILL.
	Failed bool
	// Departure is Left or Saved if the guest lives on, on another host or in a file.
	Departure droverv1.ConditionType
	Cause     string
}

// Mode has the options that both ends of a migration must be given alike.
type Mode struct {
	// Disks has the target names of the disks to copy.
	Disks []string
	// HeadsOnly is set if the target already has the files that those are based on.
	HeadsOnly   bool
	Connections int32
	// Throttling and PostCopy permit those remedies, and do not start them.
	Throttling, PostCopy bool
	// Zstd asks for compression. The ends need not agree on it: it is used only if both the Offer and the Destination say so.
	Zstd bool
	// Reconnect resumes a post-copy that has broken.
	Reconnect bool
}

// SendOptions describes an outgoing migration.
type SendOptions struct {
	Mode
	// TLSName is the name that the target's certificate must have.
	TLSName      string
	BandwidthMiB uint64
}

// Offer is a domain that a source wants to send.
type Offer struct {
	XML    string
	Cookie []byte
	// Zstd is set if the source wants to compress memory, and can.
	Zstd bool
}

// Address is where a target receives guests.
type Address struct {
	// Host is what the source connects to.
	Host string
	// Only keeps QEMU from listening on the target's other addresses.
	Only bool
}

// Destination is where a target waits for an offered domain.
type Destination struct {
	URI    string
	Cookie []byte
	// WithoutPostCopy is set if the target has prepared without it, although the source permits it.
	WithoutPostCopy bool
	// Zstd is set if the target expects compressed memory.
	Zstd bool
}

// Outgoing is the source's half of one migration, on a libvirt connection of its own. Closing it before Perform has returned
// leaves the guest running. Closing it later leaves the guest paused.
type Outgoing interface {
	// Perform begins to send. The channel is closed when all memory has been sent, when post-copy has begun, or on a failure. Result
	// then returns any error.
	Perform(to Destination) <-chan struct{}
	Result() (cookie []byte, err error)
	// These four may be called while Perform runs, and AllowDowntime also before it.
	Sample(ctx context.Context) (converge.Sample, error)
	AllowDowntime(ctx context.Context, downtime time.Duration) error
	StartPostCopy(ctx context.Context) error
	Abort(ctx context.Context) error
	// Downtime is how long Perform had the guest paused.
	Downtime(ctx context.Context) (time.Duration, error)
	// Confirm removes the domain, and Cancel resumes it.
	Confirm(ctx context.Context, cookie []byte) error
	Cancel(ctx context.Context) error
	Close()
}

// Incoming is the target's half of one migration. Closing it before Finish removes the domain.
type Incoming interface {
	// Finish completes the domain and leaves it paused.
	Finish(ctx context.Context, cookie []byte) ([]byte, error)
	// Resume starts the guest that Finish has left paused. It is faster than Hypervisor.Resume, which has to connect first.
	Resume(ctx context.Context) error
	// Pull takes the place of Finish in post-copy. It runs the guest, and returns when the guest has all of its memory or the link
	// breaks.
	Pull(ctx context.Context, cookie []byte) ([]byte, error)
	Close()
}

// EnsureGone destroys a domain if it exists. It returns nil only when the domain is known to be gone.
func EnsureGone(ctx context.Context, h Hypervisor, uuid string) error {
	if err := h.Destroy(ctx, uuid); !errors.Is(err, ErrNoDomain) {
		return err
	}
	return nil
}

// DomainType is libvirt's name for an accelerator.
func DomainType(accelerator droverv1.Accelerator) string {
	if accelerator == droverv1.Accelerator_ACCELERATOR_EMULATION {
		return "qemu"
	}
	return "kvm"
}

// SecurityDriver returns the driver of one of libvirt's security models, or the unspecified one for a model that confines nothing.
func SecurityDriver(model string) droverv1.SecurityDriver {
	return map[string]droverv1.SecurityDriver{
		"apparmor": droverv1.SecurityDriver_SECURITY_DRIVER_APPARMOR,
		"selinux":  droverv1.SecurityDriver_SECURITY_DRIVER_SELINUX,
	}[model]
}

// The two ways in which a domain ends while its guest lives on.
var (
	Left  = End{Departure: droverv1.ConditionType_CONDITION_TYPE_LEFT, Cause: "the domain was migrated away through libvirt"}
	Saved = End{Departure: droverv1.ConditionType_CONDITION_TYPE_SAVED, Cause: "the domain was saved or reverted through libvirt"}
)
