package provider

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/hashicorp/terraform-plugin-framework/types"

	"github.com/drover-kvm/drover/pkg/client"
	"github.com/drover-kvm/drover/pkg/pki"
	"github.com/drover-kvm/drover/pkg/service"
	configv1 "github.com/drover-kvm/drover/proto/drover/config/v1"
)

// patience outlasts an election, as nobody may be there to run the apply again.
const patience = 30 * time.Second

// destination is the provider's attributes.
type destination struct {
	Context types.String `tfsdk:"context"`
	Servers []string     `tfsdk:"servers"`
	CA      types.String `tfsdk:"ca"`
	Cert    types.String `tfsdk:"cert"`
	Key     types.String `tfsdk:"key"`
}

// dial follows the order of the drover command: the attributes, a context that is named, the environment, and the current context.
func (d destination) dial() (*client.Client, error) {
	servers := strings.Join(d.Servers, ",")
	files := pki.Files{CA: d.CA.ValueString(), Cert: d.Cert.ValueString(), Key: d.Key.ValueString()}
	fill := func(moreServers string, more pki.Files) {
		servers = cmp.Or(servers, moreServers)
		files = pki.Files{CA: cmp.Or(files.CA, more.CA), Cert: cmp.Or(files.Cert, more.Cert), Key: cmp.Or(files.Key, more.Key)}
	}
	name := cmp.Or(d.Context.ValueString(), os.Getenv("DROVER_CONTEXT"))
	if name == "" {
		fill(os.Getenv("DROVER_SERVERS"), pki.Files{CA: os.Getenv("DROVER_CA"), Cert: os.Getenv("DROVER_CERT"), Key: os.Getenv("DROVER_KEY")})
	}
	if name != "" || servers == "" || files == (pki.Files{}) {
		file := contextsFile()
		named, err := readContext(file, name)
		if err != nil {
			return nil, err
		}
		fill(strings.Join(named.GetServers(), ","), file.Files(named.GetTls()))
	}
	credentials, err := pki.Load(files)
	if err != nil {
		return nil, err
	}
	return client.Dial(client.Config{Servers: client.SplitServers(servers), Credentials: credentials, Patience: patience})
}

func contextsFile() service.File {
	if path := os.Getenv("DROVER_CONFIG"); path != "" {
		return service.File(path)
	}
	dir, _ := os.UserConfigDir() // without a home, it is in the working directory
	own := service.File(filepath.Join(dir, "drover", "config.yaml"))
	if os.Geteuid() == 0 && !own.Exists() {
		return "/etc/drover/admin.yaml"
	}
	return own
}

// readContext returns the context of a name. The empty name means the current one.
func readContext(file service.File, name string) (*configv1.Context, error) {
	if !file.Exists() {
		return nil, fmt.Errorf("there is no %s; run drover login, or give the provider servers, ca, cert and key", file)
	}
	all := new(configv1.Client)
	if err := file.Read(all); err != nil {
		return nil, err
	}
	name = cmp.Or(name, all.GetCurrentContext())
	for _, named := range all.GetContexts() {
		if named.GetName() == name {
			return named, nil
		}
	}
	return nil, fmt.Errorf("%s has no context %q; drover context list shows those that it has", file, name)
}
