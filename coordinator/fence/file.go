package fence

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/drover-kvm/drover/pkg/manifest"
	"github.com/drover-kvm/drover/pkg/service"
	"github.com/drover-kvm/drover/pkg/text"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// File is the path of a coordinator's fencing file, or "" if it has none.
type File string

var optionName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]*$`)

// Check finds what is wrong with the file, without running an agent.
func (f File) Check() error {
	if f == "" {
		return nil
	}
	fencing, err := f.read()
	for i, d := range fencing.GetDevices() {
		if _, errProgram := f.program(d.GetAgent()); errProgram != nil {
			err = errors.Join(err, service.File(f).Errorf(fmt.Sprintf("devices[%d].agent", i), "%w", errProgram))
		}
	}
	return err
}

func (f File) read() (*configv1.Fencing, error) {
	if info, err := os.Stat(string(f)); err == nil && info.Mode().Perm()&0o027 != 0 {
		return nil, fmt.Errorf("%s holds passwords and names programs, and is open to other users; chmod 600 it", f)
	}
	fencing := new(configv1.Fencing)
	if err := service.File(f).Read(fencing); err != nil {
		return nil, f.withoutSecrets(err)
	}
	for i, d := range fencing.GetDevices() {
		field := fmt.Sprintf("devices[%d]", i)
		if d.GetAgent() == "" || len(d.GetHosts()) == 0 {
			return nil, service.File(f).Errorf(field, "a device needs an agent and hosts")
		}
		if err := f.checkOptions(field, d.GetOptions()); err != nil {
			return nil, err
		}
		for j, h := range d.GetHosts() {
			field := fmt.Sprintf("%s.hosts[%d]", field, j)
			if h.GetName() == "" || slices.ContainsFunc(d.GetHosts()[:j], func(other *configv1.FencedHost) bool {
				return other.GetName() == h.GetName() || maps.Equal(other.GetOptions(), h.GetOptions())
			}) {
				return nil, service.File(f).Errorf(field,
					"a host needs a name and options that no other of this device has, or the wrong one would be cut off")
			}
			if err := f.checkOptions(field, h.GetOptions()); err != nil {
				return nil, err
			}
		}
	}
	return fencing, nil
}

// withoutSecrets reduces a parser's error to its position, because the text that it quotes may hold a password.
func (f File) withoutSecrets(err error) error {
	if mistake, ok := errors.AsType[*manifest.Error](err); ok {
		return fmt.Errorf("%s: not what is expected here; "+
			"the file has devices, each an agent, options and hosts, and each host a name and options", mistake.Position)
	} else if errors.As(err, new(*os.PathError)) || errors.Is(err, text.ErrTooLarge) {
		return err
	}
	return fmt.Errorf("%s is not one document of YAML%s; put passwords in quotes, and indent with spaces",
		f, regexp.MustCompile(`: line \d+`).FindString(err.Error()))
}

func (f File) checkOptions(field string, options map[string]string) error {
	for key, value := range options {
		switch {
		case !optionName.MatchString(key):
			return service.File(f).Errorf(field+".options",
				"a name is not an option's; write them as the agent takes them on its standard input, such as ip or password")
		case key == "action" || key == "option" || strings.ReplaceAll(key, "-", "_") == "missing_as_off":
			return service.File(f).Errorf(field+".options", "%s cannot be set: the power is always cut, and read back", key)
		case strings.ContainsAny(value, "\r\n"):
			return service.File(f).Errorf(field+".options."+key, "must be one line")
		}
	}
	return nil
}

// program finds a fence agent. It also looks in /usr/sbin, which an unprivileged user's PATH lacks.
func (f File) program(agent string) (string, error) {
	if strings.Contains(agent, "/") {
		return exec.LookPath(service.File(f).Path(agent))
	}
	for _, name := range []string{agent, "/usr/sbin/" + agent} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not installed; it may be in the package fence-agents", agent)
}

func (f File) devices(host string) (devices []device, err error) {
	if f == "" {
		return nil, errors.New("the leader's configuration has no fencingFile")
	}
	fencing, err := f.read()
	if err != nil {
		return nil, err
	}
	for _, d := range fencing.GetDevices() {
		for _, h := range d.GetHosts() {
			if h.GetName() != host {
				continue
			}
			found := device{name: filepath.Base(d.GetAgent()), options: map[string]string{}}
			maps.Copy(found.options, d.GetOptions())
			maps.Copy(found.options, h.GetOptions())
			found.program, err = f.program(d.GetAgent())
			if err == nil {
				devices = append(devices, found)
			}
		}
	}
	if len(devices) == 0 {
		return nil, cmp.Or(err, errors.New("the leader's fencing file has no device for it"))
	}
	return devices, nil
}
