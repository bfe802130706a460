# The boot sector of a canary with a BIOS. To assemble it into program.bin, run go generate.

	.code16
	.intel_syntax noprefix
	.set origin, 0x7c00
	.set virtio_vendor, 0x1af4
	.set buses, 64

start:	cli
	cld
	xor	ax, ax
	mov	ds, ax

# Accept every feature of every virtio device, as a current guest does. A target whose device lacks one then refuses the canary.
# ebx is the device's address in PCI's configuration space, ebp the offset of virtio's common registers, and di the capability
# through which those are reached.
	mov	ebx, 0x80000000
device:	mov	cl, 0
	call	read
	cmp	ax, virtio_vendor
	jne	next
	xor	di, di
	mov	cl, 0x34		# the first capability
	call	read
	mov	cl, al
capability:
	test	cl, cl
	jz	negotiate
	call	read
	mov	ch, ah			# the next one
	cmp	al, 9			# a vendor's own
	jne	2f
	shr	eax, 24
	cmp	al, 5			# VIRTIO_PCI_CAP_PCI_CFG
	jne	1f
	movzx	di, cl
1:	cmp	al, 1			# VIRTIO_PCI_CAP_COMMON_CFG
	jne	2f
	add	cl, 8
	call	read
	mov	ebp, eax
2:	mov	cl, ch
	jmp	capability
negotiate:
	test	di, di
	jz	next			# it is a legacy device
	xor	eax, eax
	mov	si, 0x14		# device_status: undo what the BIOS has set up
	call	poke
	mov	al, 3			# features come in up to four words
each:	push	eax
	mov	si, 0x00		# device_feature_select
	call	poke
	mov	si, 0x08		# driver_feature_select
	call	poke
	mov	si, 0x04		# device_feature
	call	aim
	call	read
	mov	si, 0x0c		# driver_feature
	call	poke
	pop	eax
	dec	eax
	jns	each
next:	add	ebx, 1 << 11
	cmp	ebx, 0x80000000 + (buses << 16)
	jb	device

# Fill memory from 1 MiB on with numbers that do not compress. Only protected mode reaches that far.
	lgdt	[origin + table - start]
	mov	eax, cr0
	or	al, 1
	mov	cr0, eax
	mov	bx, 8
	mov	es, bx
	mov	edi, 0x100000
	mov	ecx, [origin + count - start]
fill:	imul	eax, eax, 1664525
	add	eax, 1013904223
	stos	dword ptr es:[edi]
	dec	ecx
	jnz	fill
	mov	eax, cr0
	and	al, ~1
	mov	cr0, eax

# Write a dot to the serial port at each tick of the timer, which the BIOS handles.
	mov	dx, 0x3f8
	mov	al, '.'
	sti
beat:	hlt
	out	dx, al
	jmp	beat

# aim points the capability at the common register si, and sets cl to where that register then appears.
aim:	push	eax
	lea	cx, [di + 12]
	mov	eax, 4
	call	write
	sub	cl, 4
	movzx	eax, si
	add	eax, ebp
	call	write
	add	cl, 8
	pop	eax
	ret

# poke writes eax to the common register si.
poke:	call	aim
# write and read move eax to and from the offset cl of the device's configuration space.
write:	call	select
	out	dx, eax
	ret
read:	call	select
	in	eax, dx
	ret
select:	push	eax
	mov	eax, ebx
	mov	al, cl
	mov	dx, 0xcf8
	out	dx, eax
	mov	dl, 0xfc
	pop	eax
	ret

table:	.word	15
	.long	origin + data - start - 8	# the first entry is never read
data:
	.quad	0x00cf93000000ffff		# data, 4 GiB

	.org	506
count:	.long	0				# how many words to fill; bootSector sets it
	.word	0xaa55
