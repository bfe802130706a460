package vms

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"regexp"
	"strings"

	"github.com/drover-kvm/drover/coordinator/state"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"

	"github.com/drover-kvm/drover/coordinator/cli/env"
	"github.com/drover-kvm/drover/pkg/diskimage"
	"github.com/drover-kvm/drover/pkg/spelling"
	"github.com/drover-kvm/drover/pkg/validate"
	droverv1 "github.com/drover-kvm/drover/proto/drover/v1"
)

const uploadPart = 256 << 10

var sha256Text = regexp.MustCompile(`^[0-9a-f]{64}$`)

func (a *app) imageCommand() *cobra.Command {
	var wanted string
	command := &cobra.Command{
		Use:     "import NAME FILE|URL|-",
		Short:   "Store a qcow2, raw or ISO file in the cluster",
		Long:    "This program downloads a URL. The file goes to two hosts, and the others fetch it when a VM needs it.",
		Example: "  drover image import debian-12 debian-12-genericcloud-amd64.qcow2",
		Args:    cobra.ExactArgs(2),
	}
	command.Flags().StringVar(&wanted, "sha256", "", "refuse the file unless it has this `checksum`")
	o := env.OutputFlag(command, env.FormatName)
	command.RunE = a.Runs(func(ctx context.Context, args []string) error {
		meta := &droverv1.ObjectMeta{Name: args[0]}
		if violations := validate.Name("name", meta.GetName()); len(violations) > 0 {
			return env.WrongCallf("%q cannot name an image: %s", args[0], violations[0].Message)
		}
		wanted = strings.TrimPrefix(strings.ToLower(strings.TrimSpace(wanted)), "sha256:")
		if command.Flags().Changed("sha256") && !sha256Text.MatchString(wanted) {
			return env.WrongCallf("--sha256 must be 64 hexadecimal digits")
		}
		stored, err := a.importImage(ctx, meta.GetName(), args[1], wanted)
		if err != nil {
			return err
		}
		spec := stored.GetSpec()
		a.Notef("a %s disk of %s with the SHA-256 %s, on %s",
			spelling.Of(spec.GetFormat()), spec.GetSize(), spec.GetSha256(), spelling.List(stored.GetHosts(), "and"))
		image := &droverv1.Image{Metadata: meta, Spec: spec}
		if stored.GetCreated() {
			a.Sayf(o, "%s created", env.ReferenceTo(image))
			return a.WriteLatest(ctx, o, state.KindImage, meta.GetName())
		}
		// The hosts have the file by now, so Ctrl-C must not leave it without an Image. A second Ctrl-C still ends the program.
		return a.Store(context.WithoutCancel(ctx), o, image)
	})
	return env.Parent("image", "Import images; get, describe and delete do the rest", command)
}

func (a *app) importImage(ctx context.Context, name, path, wanted string) (*droverv1.UploadResponse, error) {
	content, size := a.Stdin, int64(0)
	if path != "-" {
		file, length, err := openImage(ctx, path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }() // it was only read
		size = length
		content = bufio.NewReader(file)
	}
	header, err := content.Peek(diskimage.HeaderSize)
	if err == nil || errors.Is(err, io.EOF) {
		_, _, err = diskimage.Inspect(header)
	}
	if err != nil {
		return nil, env.WrongCallf("cannot import %s: %w", path, err)
	}
	if _, err := a.Connect(); err != nil {
		return nil, err
	}
	display := a.NewDisplay()
	defer display.Close()
	if display.Bars == nil {
		return a.upload(ctx, name, content, wanted)
	}
	bar := display.Bars.AddBar(size, mpb.PrependDecorators(decor.Name(env.Escape(path))),
		mpb.AppendDecorators(decor.Counters(decor.SizeB1024(0), "% .0f of % .0f, "), decor.AverageSpeed(decor.SizeB1024(0), "% .0f")))
	defer bar.Abort(true)
	return a.upload(ctx, name, &progressReader{content, bar}, wanted)
}

// progressReader advances a progress bar as it is read.
type progressReader struct {
	io.Reader
	bar *mpb.Bar
}

func (c *progressReader) Read(into []byte) (int, error) {
	n, err := c.Reader.Read(into)
	c.bar.IncrBy(n)
	return n, err
}

// upload streams a file to the cluster. The checksum goes last, so that the host can check what it stored against what was
// read here.
func (a *app) upload(ctx context.Context, name string, content io.Reader, wanted string) (*droverv1.UploadResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	out, err := a.Client.Images.Upload(ctx)
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	for last := false; !last; {
		part := &droverv1.UploadRequest{Name: name, Data: make([]byte, uploadPart)}
		n, err := io.ReadFull(io.TeeReader(content, hash), part.GetData())
		last = errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
		if err != nil && !last {
			return nil, env.WrongCall(err)
		}
		part.Data = part.GetData()[:n]
		if last {
			part.Sha256 = cmp.Or(wanted, hex.EncodeToString(hash.Sum(nil)))
		}
		if out.Send(part) != nil {
			break // CloseAndRecv returns the cause
		}
	}
	return out.CloseAndRecv()
}
