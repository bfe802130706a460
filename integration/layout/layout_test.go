// Package layout_test checks the rules of the code's layout that no linter has.
package layout_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const mostLines = 4000

// eachFile calls visit for every Go file that is written by hand.
func eachFile(t *testing.T, visit func(*token.FileSet, *ast.File)) {
	fset := token.NewFileSet()
	for _, top := range []string{"agent", "coordinator", "deploy", "integration", "pkg"} {
		err := filepath.WalkDir(filepath.Join("..", "..", top), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || filepath.Ext(path) != ".go" {
				return err
			}
			file, err := parser.ParseFile(fset, path, nil, parser.ParseComments|parser.SkipObjectResolution)
			if err == nil && !ast.IsGenerated(file) {
				visit(fset, file)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestNoPackageOutgrowsItsFolder(t *testing.T) {
	lines := map[string]int{}
	eachFile(t, func(fset *token.FileSet, file *ast.File) {
		if f := fset.File(file.Pos()); !strings.HasSuffix(f.Name(), "_test.go") {
			lines[filepath.Dir(f.Name())] += f.LineCount()
		}
	})
	if len(lines) == 0 {
		t.Fatal("no package was found")
	}
	for dir, n := range lines {
		if n > mostLines {
			t.Errorf("%s has %d lines without its tests, and the limit is %d", dir, n, mostLines)
		}
	}
}

func TestAHeaderOnlyDeclares(t *testing.T) {
	eachFile(t, func(fset *token.FileSet, file *ast.File) {
		for node := range ast.Preorder(file) {
			var first ast.Stmt
			switch s := node.(type) {
			case *ast.IfStmt:
				first = s.Init
			case *ast.SwitchStmt:
				first = s.Init
			case *ast.TypeSwitchStmt:
				first = s.Init
			case *ast.ForStmt:
				first = s.Init
			}
			if assignment, ok := first.(*ast.AssignStmt); first != nil && (!ok || assignment.Tok != token.DEFINE) {
				t.Errorf("%s: give this statement a line of its own", fset.Position(first.Pos()))
			}
		}
	})
}

func TestEachSubjectOfControlImportsOnlyThoseBeforeIt(t *testing.T) {
	order := strings.Fields("txn access vm adoption backups migration hotplug rehearsal placement job host restore")
	subjectOf := regexp.MustCompile(`coordinator/control/(\w+)[/"]`)
	seen := map[string]bool{}
	eachFile(t, func(fset *token.FileSet, file *ast.File) {
		name := fset.File(file.Pos()).Name()
		own := subjectOf.FindStringSubmatch(name)
		if own == nil {
			return
		}
		seen[own[1]] = true
		for _, spec := range file.Imports {
			other := subjectOf.FindStringSubmatch(spec.Path.Value)
			if other != nil && slices.Index(order, other[1]) > slices.Index(order, own[1]) {
				t.Errorf("%s imports %s, which comes after %s", name, other[1], own[1])
			}
		}
	})
	if found := slices.Sorted(maps.Keys(seen)); !slices.Equal(found, slices.Sorted(slices.Values(order))) {
		t.Errorf("the subjects are %s, and the order has %s", found, order)
	}
}
